// The server sends HTML that it has escaped. This only puts it in place.
const [board, fault, panel, explanation, find] = ["board", "fault", "panel", "explanation", "find"].map(
  (id) => document.getElementById(id),
);
const shown = new Map();
let asking = false;
let askAgain = false;

// Left alone when nothing has changed, so that a selection or a tooltip survives.
function show(element, html) {
  if (shown.get(element) !== html) {
    shown.set(element, html);
    element.innerHTML = html;
  }
}

function warn(text) {
  fault.textContent = text;
  fault.hidden = !text;
}

function chosenPod() {
  return new URLSearchParams(location.hash.slice(1)).get("pod");
}

// One question at a time, since a busy cluster changes faster than its pods can be explained.
async function explain() {
  askAgain = true;
  if (asking) return;
  asking = true;
  while (askAgain && chosenPod()) {
    askAgain = false;
    const pod = chosenPod();
    const reply = await fetch(`explanation?${new URLSearchParams({ pod })}`).catch(() => null);
    const html = reply?.ok ? await reply.text() : "<p>The explanation could not be fetched.</p>";
    if (pod === chosenPod()) show(explanation, html);
  }
  asking = false;
}

function choose() {
  panel.hidden = !chosenPod();
  document.body.classList.toggle("explaining", !panel.hidden);
  show(explanation, "<p>Trying fixes…</p>");
  explain();
}

async function follow() {
  for (let edition = ""; ; ) {
    try {
      const next = await (await fetch(`board?after=${edition}`)).json();
      warn(next.fault);
      show(board, next.html);
      if (next.edition !== edition) explain();
      edition = next.edition;
    } catch {
      warn("berth ui does not answer, so this may be out of date.");
      edition = "";
      await new Promise((resume) => setTimeout(resume, 2000));
    }
  }
}

find.addEventListener("submit", (event) => {
  event.preventDefault();
  const name = find.elements.pod.value.trim();
  location.hash = new URLSearchParams({ pod: name.includes("/") ? name : `default/${name}` });
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape") location.hash = "closed";
});
addEventListener("hashchange", choose);
choose();
follow();
