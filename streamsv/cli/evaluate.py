"""`streamsv evaluate`"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from streamsv.cli.options import Channel, Config, FalseAcceptRate, FalseRejectRate, ModelFolder, Phi
from streamsv.errors import InputError


def _refuse_to_overwrite(inputs: set[Path], outputs: list[Path]) -> None:
    """Raise InputError if an output is one of the inputs, under any name."""
    for output in filter(Path.exists, outputs):
        if any(path.exists() and output.samefile(path) for path in inputs):
            raise InputError(f"{output} is an input of this evaluation, and would be overwritten; choose another name")


def evaluate(
    enroll: Annotated[Path, Option(metavar="LIST", help="Columns: speaker, path; text if any.")],
    trials: Annotated[
        Path, Option(metavar="LIST", help="Columns: speaker, path; end, text, target, condition if any.")
    ],
    approach: Annotated[
        str, Option(metavar="NAME", help="One of the paper's systems (baseline, cms, I, II, III), or ours.")
    ] = "fused",
    scores: Annotated[Path | None, Option(metavar="FILE", help="Write each trial's score and decision.")] = None,
    report: Annotated[Path | None, Option(metavar="DIR", help="Write tables and plots.")] = None,
    channel: Channel = None,
    false_accept_rate: FalseAcceptRate = None,
    false_reject_rate: FalseRejectRate = None,
    phi: Phi = None,
    data: Annotated[Path | None, Option(hidden=True)] = None,  # taken, so that one set of options fits all commands
    model: ModelFolder = None,
    config: Config = None,
) -> None:
    """Measure error rates on a list of trials. The store is not touched."""
    from collections import Counter

    from streamsv.cli.tables import print_table, printable
    from streamsv.engine.engine import Engine
    from streamsv.evaluation import metrics
    from streamsv.evaluation.lists import read_list
    from streamsv.evaluation.report import report_files, write_report, write_scores
    from streamsv.evaluation.trials import evaluate as run_trials
    from streamsv.handset.compensation import Approach
    from streamsv.settings import load_settings
    from streamsv.verify.model import Model
    from streamsv.verify.policy import Policy

    settings = load_settings(
        config, model=model, false_accept_rate=false_accept_rate, false_reject_rate=false_reject_rate, phi=phi
    )
    if not (system := {name.lower(): name for name in Approach}.get(approach.lower())):
        raise InputError(f"the approach must be one of {', '.join(Approach)}, not {approach!r}")
    engine = Engine(
        Model.load(settings.model), Policy(settings.false_accept_rate, system, settings.phi, settings.false_reject_rate)
    )
    enrolments = read_list(enroll, channel, digits=True)
    claims = read_list(trials, channel, digits=True)
    if report and all(claim.target is None for claim in claims):
        raise InputError(f"a report needs the answers, and {trials} has no target column")
    inputs = {enroll, trials, *(entry.recording.path for entry in (*enrolments, *claims)), *filter(None, [config])}
    _refuse_to_overwrite(inputs, [*filter(None, [scores]), *(report_files(report) if report else [])])
    for folder in filter(None, [scores and scores.parent, report]):
        folder.mkdir(parents=True, exist_ok=True)

    results = run_trials(engine, enrolments, claims)
    for speaker, complaint in results.complaints.items():
        print(printable(f"warning: enrolment of {speaker}: {complaint}"), file=sys.stderr)
    if scores:
        write_scores(scores, results)
    if conditions := metrics.conditions(claims, results):
        print_table(metrics.table(conditions))
    print(", ".join(f"{count} {decision}" for decision, count in Counter(results.decisions).most_common()))
    if report:
        caption = (
            f"{trials.name}; system {system}; model {engine.model.id}; false_accept_rate {settings.false_accept_rate}"
        )
        write_report(report, caption, conditions, claims, results)
        print(f"report: {report / 'index.html'}")
