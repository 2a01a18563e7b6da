import {element, find, row} from "./dom.js";

const COLUMNS = ["Call", "Speech", "Handset evidence", "Jensen difference", "Claim", "Score", "Decision"];
const SIGNS = {accept: "✔", enrolled: "✔", reject: "✖", revoked: "✖"};
const SCORE_RANGE = 12;
const ENOUGH_SPEECH = 20;

const small = (text) => text && element("small", {}, text);
const signed = (x) => (x > 0 ? "+" : "") + x.toFixed(1);
const percent = (share) => `${Math.round(100 * Math.min(Math.max(share, 0), 1))}%`;

/** The numbers are in the text beside it too. */
function gauge(share, goal = null) {
  const bar = element("div", {className: "bar"});
  const mark = goal !== null && element("div", {className: "mark"});
  bar.style.width = percent(share);
  if (mark) mark.style.left = percent(goal);
  return element("div", {className: "gauge", ariaHidden: "true"}, bar, mark);
}

function handset({handset, handset_shares}) {
  const [nearest] = Object.entries(handset_shares).sort((a, b) => b[1] - a[1]);
  return nearest ? [handset ?? "undecided", gauge(nearest[1]), small(`${percent(nearest[1])} ${nearest[0]}`)] : [];
}

function jensen({jensen, phi}) {
  return jensen === null ? [] : [jensen.toFixed(2), gauge(jensen / Math.LN2, phi / Math.LN2), small(`unknown below ${phi.toFixed(2)}`)];
}

function score({score, threshold, percent}) {
  const place = (x) => (x === null ? null : (1 + x / SCORE_RANGE) / 2);
  if (percent !== null) return [`${percent}% enrolled`, gauge(percent / 100)];
  if (score === null) return [];
  return [signed(score), gauge(place(score), place(threshold)), threshold !== null && small(`accepts at ${signed(threshold)}`)];
}

export function verdict({decision}) {
  const className = {"✔": "good", "✖": "bad"}[SIGNS[decision]] ?? "";
  return element("strong", {className}, `${SIGNS[decision] ?? "•"} ${decision.replaceAll("_", " ")}`);
}

function decision(call) {
  const alarm = call.watchlist && element("strong", {className: "bad"}, small(`⚠ watchlist: ${call.watchlist}`));
  if (call.decision) return [verdict(call), small(call.reason?.replaceAll("_", " ")), alarm];
  return [call.speaker && (call.digits ? `say ${[...call.digits].join(" ")}` : "listening…"), alarm];
}

export function showCalls(page, calls) {
  const cells = (call) => [
    [call.call, small(`${call.source}, ${Math.round(call.seconds)} s`)],
    [`${call.speech_seconds.toFixed(1)} s`, gauge(call.speech_seconds / ENOUGH_SPEECH)],
    handset(call),
    jensen(call),
    call.speaker ?? "none",
    score(call),
    decision(call),
  ];
  find("thead", page).replaceChildren(...(calls.length ? [row(COLUMNS, "th")] : []));
  find("tbody", page).replaceChildren(...calls.map((call) => row(cells(call))));
}
