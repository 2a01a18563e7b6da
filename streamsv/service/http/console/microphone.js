import {showCalls, verdict} from "./calls.js";
import {find} from "./dom.js";

const UNTOUCHED = {echoCancellation: false, noiseSuppression: false, autoGainControl: false};

const decibels = (samples) => 10 * Math.log10(samples.reduce((sum, x) => sum + (x / 32768) ** 2, 1e-9) / samples.length);

function say(...parts) {
  const text = parts.map((part) => part.textContent ?? part).join("");
  if (find("#outcome").textContent !== text) find("#outcome").replaceChildren(...parts);
}

/** One call, until it is decided or hung up. */
export async function talk(token, kind, request) {
  if (!navigator.mediaDevices) throw new Error("a browser gives the microphone only to localhost or https");
  const page = find("#microphone-page");
  const microphone = await navigator.mediaDevices.getUserMedia({audio: UNTOUCHED});
  const context = new AudioContext();
  const socket = new WebSocket(new URL("v1/microphone", location.href.replace(/^http/, "ws")));
  const over = Promise.withResolvers();
  const send = (message) => socket.readyState === WebSocket.OPEN && socket.send(message);
  let call = null;

  socket.onopen = () => send(JSON.stringify({token, kind, request, rate: context.sampleRate}));
  socket.onclose = () => over.reject(new Error("the connection was lost"));
  socket.onmessage = ({data}) => {
    const message = JSON.parse(data);
    if (message.call) {
      showCalls(page, [(call = message.call)]);
      say(call.digits ? `Say ${[...call.digits].join(" ")}` : "Listening: speak as you would on the telephone.");
    } else if (message.decision) {
      const {decision, reason, detail, score} = message.decision;
      if (call) showCalls(page, [{...call, decision, reason, score, percent: null, threshold: null}]);
      say(verdict(message.decision), detail ? `: ${detail}` : "");
      over.resolve();
    } else {
      over.reject(new Error(message.error ?? `the call ended as ${message.end.reason}`));
    }
  };
  find("#hang-up").onclick = () => send("hang up");
  try {
    say("");
    await context.audioWorklet.addModule("tap.js");
    const tap = new AudioWorkletNode(context, "tap", {numberOfOutputs: 0});
    tap.port.onmessage = ({data}) => {
      find("#level").value = decibels(data);
      send(data);
    };
    context.createMediaStreamSource(microphone).connect(tap);
    await over.promise;
  } catch (error) {
    say("");
    throw error;
  } finally {
    socket.close();
    context.close();
    microphone.getTracks().forEach((track) => track.stop());
    find("#level").value = find("#level").min;
  }
}
