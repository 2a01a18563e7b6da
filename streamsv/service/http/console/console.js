import {showCalls} from "./calls.js";
import {complain, element, find, row} from "./dom.js";
import {talk} from "./microphone.js";

const PAGE = 100;
const POLL_MILLISECONDS = 400;

const token = () => sessionStorage.getItem("token");
const time = (text) => new Date(text).toLocaleString();
const speakerPath = (id) => `speakers/${encodeURIComponent(id)}`;

async function api(path, query = {}, method = "GET") {
  const options = {method, headers: {Authorization: `Bearer ${token()}`}, signal: AbortSignal.timeout(15000)};
  const response = await fetch(`v1/${path}?${new URLSearchParams(query)}`, options);
  const body = response.status === 204 ? null : await response.json();
  if (response.status === 401) {
    sessionStorage.clear();
    show();
    throw new Error("that token is not known");
  }
  if (!response.ok) throw Object.assign(new Error(body.error), {status: response.status});
  return body;
}

/** For events: what goes wrong is shown. */
const handler = (work) => (event) => {
  event?.preventDefault();
  complain(null);
  work(event).catch(complain);
};

/** A table that is filled a page at a time. `load` takes the text sought and the last item so far. */
function listing(page, load, cells) {
  let last = null;
  const fill = async (more) => {
    const items = await load(find("input", page).value.trim(), more ? last : null);
    find("tbody", page)[more ? "append" : "replaceChildren"](...items.map((item) => row(cells(item))));
    find(".more", page).hidden = items.length < PAGE;
    last = items.at(-1);
  };
  find("form", page).onsubmit = handler(() => fill(false));
  find(".more", page).onclick = handler(() => fill(true));
  return () => fill(false);
}

function eraser(id, label, path, method) {
  const onclick = handler(async () => {
    if (!confirm(`${label} ${id}? The voiceprint cannot be brought back.`)) return;
    await api(speakerPath(id) + path, {}, method);
    await pages.speakers();
    find("#speakers-page input").focus();
  });
  return element("button", {onclick, ariaLabel: `${label} ${id}`}, label);
}

async function loadSpeakers(sought, last) {
  const later = await api("speakers", {after: last?.speaker ?? sought, limit: PAGE});
  if (!sought || last) return later;
  return [...(await api(speakerPath(sought)).then((one) => [one], (e) => (e.status === 404 ? [] : Promise.reject(e)))), ...later];
}

async function refreshCalls() {
  const {total, calls, complete} = await api("calls", {limit: PAGE});
  const notes = [calls.length < total && `the newest ${calls.length} are shown`, !complete && "some workers did not answer"];
  find("#total").textContent = [`${total} in progress`, ...notes.filter(Boolean)].join("; ");
  showCalls(find("#calls-page"), calls);
}

const pages = {
  calls: refreshCalls,
  microphone: async () => {},
  speakers: listing(find("#speakers-page"), loadSpeakers, (s) =>
    s.opted_out_at
      ? [s.speaker, "", `opted out on ${time(s.opted_out_at)}`, "", "", ""]
      : [s.speaker, `${s.speech_seconds} s`, s.consent, time(s.enrolled_at), time(s.used_at),
         [eraser(s.speaker, "Erase", "", "DELETE"), eraser(s.speaker, "Opt out", "/opt-out", "PUT")]]),
  history: listing(
    find("#history-page"),
    (subject, last) => api("audit", {subject, before: last?.id ?? "", limit: PAGE}),
    (r) => [time(r.time), r.actor, r.action, r.subject, r.outcome, r.call]),
};

function show() {
  const wanted = location.hash.slice(1);
  const shown = token() && (Object.hasOwn(pages, wanted) ? wanted : "calls");
  find("nav").hidden = !shown;
  find("#sign-in").hidden = Boolean(shown);
  for (const name of Object.keys(pages)) {
    find(`#${name}-page`).hidden = name !== shown;
    find(`nav a[href="#${name}"]`).ariaCurrent = name === shown ? "page" : null;
  }
  if (shown) handler(pages[shown])();
  else find("#sign-in input").focus();
}

async function poll() {
  if (!(document.hidden || find("#calls-page").hidden || find("#pause").checked)) {
    await refreshCalls().then(() => complain(null), (error) => {
      showCalls(find("#calls-page"), []);  // an accept that is no longer confirmed must not stay in view
      complain(error);
    });
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

find("#sign-in").onsubmit = handler(async ({target}) => {
  sessionStorage.setItem("token", target.token.value.trim());
  target.reset();
  show();
  find("nav a").focus();
});
find("#sign-out").onclick = () => {
  sessionStorage.clear();
  location.reload();
};
find("#talk").onsubmit = handler(async ({target, submitter}) => {
  const busy = (calling) => {
    for (const button of target.querySelectorAll("button")) button.disabled = calling !== (button.id === "hang-up");
    (calling ? find("#hang-up") : submitter).focus();
  };
  const request = {speaker: target.speaker.value, challenge: target.challenge.checked};
  if (submitter.value === "enroll") request.consent = target.consent.value || null;
  busy(true);
  await talk(token(), submitter.value, request).finally(() => busy(false));
});
addEventListener("hashchange", show);
show();
poll();
