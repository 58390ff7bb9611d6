// The server sends whole pages that it has escaped. This keeps the open one up to date.
import { morph } from "./morph.js";

const POLL_MS = 2000;
const TIMEOUT_MS = 5000;
const FIXES_TIMEOUT_MS = 120_000;
// Ages and expected starts move on even if nothing happens.
const REDRAW_MS = 60_000;

const main = document.querySelector("main");
const notice = document.getElementById("notice");
let trueAt = null;
let drawnAt = Date.now();
let explaining = null;

function get(address, signal = AbortSignal.timeout(TIMEOUT_MS)) {
  return fetch(address, { signal });
}

async function parsed(reply) {
  return new DOMParser().parseFromString(await reply.text(), "text/html");
}

function warn(text) {
  const since = trueAt ? ` Last updated at ${new Date(trueAt * 1000).toLocaleTimeString()}.` : "";
  const whole = text && text + since;
  if (notice.textContent !== whole) notice.textContent = whole;
  notice.hidden = !text;
}

// The causes come at once, and the fixes when they have been tried. One question at a time, since a busy
// cluster changes faster than that, and none from a tab that nobody sees.
async function explain() {
  const place = main.querySelector("[data-pod]");
  if (!place || explaining || document.hidden || place.dataset.edition === main.dataset.edition) return;
  const { edition } = main.dataset;
  const address = `/explanation?${new URLSearchParams({ pod: place.dataset.pod })}`;
  explaining = new AbortController();
  const signal = AbortSignal.any([explaining.signal, AbortSignal.timeout(FIXES_TIMEOUT_MS)]);
  try {
    for (const part of place.dataset.edition ? ["&fixes"] : ["", "&fixes"]) {
      const reply = await get(address + part, signal);
      if (!reply.ok) throw new Error(reply.statusText);
      morph(place, (await parsed(reply)).body);
    }
    place.dataset.edition = edition;
  } catch {
    if (!place.querySelector(".summary")) place.textContent = "The explanation could not be fetched. Trying again…";
  }
  explaining = null;
}

async function redraw() {
  const page = await parsed(await get(location.pathname + location.search));
  const wanted = page.querySelector("main");
  document.title = page.title;
  main.dataset.edition = wanted.dataset.edition;
  morph(main, wanted);
  drawnAt = Date.now();
}

async function update() {
  try {
    const status = await (await get("/status")).json();
    const isStale = status.edition !== main.dataset.edition || Date.now() - drawnAt > REDRAW_MS;
    if (isStale && !document.hidden) await redraw();
    if (status.edition === main.dataset.edition) trueAt = status.trueAt;
    warn(status.fault);
    explain();
  } catch {
    warn("berth ui does not answer.");
  }
  setTimeout(update, POLL_MS);
}

// Links of the form /#pod=namespace/name.
function followOldLink() {
  const name = new URLSearchParams(location.hash.slice(1)).get("pod");
  if (name) location.replace(`/pod?${new URLSearchParams({ name })}`);
}

addEventListener("hashchange", followOldLink);
document.addEventListener("visibilitychange", () => document.hidden && explaining?.abort());
followOldLink();
explain();
update();
