// The chat page. Whatever a model or a user writes goes into text nodes, and never into markup.
const byId = id => document.getElementById(id);
const log = byId("log"), settings = byId("settings"), message = byId("message");

let conversation = [];
let running = null; // the AbortController of the answer in progress

// The key is kept only as long as the tab. A browser may forbid storage, and then nothing is kept.
const storageOf = field => field.name === "key" ? sessionStorage : localStorage;
try {
  for (const field of settings.elements)
    field.value = storageOf(field).getItem(`tamis.${field.name}`) ?? "";
  settings.addEventListener("input", ({target}) => storageOf(target).setItem(`tamis.${target.name}`, target.value));
} catch {}

function showSettings(isShown) {
  settings.hidden = !isShown;
  byId("toggle").setAttribute("aria-expanded", isShown);
}

async function callServer(path, options = {}) {
  const key = settings.elements.key.value.trim();
  const response = await fetch(path, {...options, headers: key ? {Authorization: `Bearer ${key}`} : {}});
  if (response.ok)
    return response;
  if (response.status === 401) {
    showSettings(true);
    settings.elements.key.focus();
    throw new Error("This server needs its API key. Enter it in the settings.");
  }
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
}

async function showModel() {
  try {
    byId("model").textContent = (await (await callServer("v1/models")).json()).data[0].id;
  } catch (error) {
    byId("model").textContent = error.message;
  }
}

function requestFor(messages) {
  const {system, thinking} = settings.elements;
  const request = {messages: system.value ? [{role: "system", content: system.value}, ...messages] : messages, stream: true};
  for (const field of settings.querySelectorAll("[type=number]"))
    if (field.value !== "")
      request[field.name] = field.valueAsNumber;
  if (thinking.value)
    request.thinking = thinking.value === "on";
  return request;
}

async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "";;) {
    const {value, done} = await reader.read();
    if (done)
      throw new Error("The connection was lost.");
    const events = (rest + value).split("\n\n");
    rest = events.pop();
    for (const event of events.filter(each => each.startsWith("data: "))) {
      if (event === "data: [DONE]")
        return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error)
        throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}

// The log follows an answer until its reader scrolls up. It moves once a frame, however fast tokens come.
let follows = true, lastTop = 0, isScrollDue = false;
log.addEventListener("scroll", () => {
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 8;
  follows = isAtEnd || (follows && log.scrollTop >= lastTop);
  lastTop = log.scrollTop;
});

function follow() {
  if (isScrollDue)
    return;
  isScrollDue = true;
  requestAnimationFrame(() => {
    isScrollDue = false;
    if (follows)
      log.scrollTop = log.scrollHeight;
  });
}

// While it streams the rate is of chunks, which nearly always hold one token. The last chunk has the true one.
async function streamAnswer(messages, view, signal) {
  const response = await callServer("v1/chat/completions", {method: "POST", body: JSON.stringify(requestFor(messages)), signal});
  const footer = view.querySelector("footer");
  let chunks = 0, start = 0;
  for await (const {choices: [{delta, finish_reason}], timings} of chunksOf(response)) {
    if (delta.reasoning_content) {
      view.querySelector("details").hidden = false;
      view.querySelector(".reasoning").append(delta.reasoning_content);
    }
    if (delta.content)
      view.querySelector(".text").append(delta.content);
    start ||= performance.now();
    if (timings)
      footer.textContent = `${timings.predicted_n} tokens, ${(timings.predicted_per_second ?? 0).toFixed(1)} tokens/s` +
                           (finish_reason === "length" ? ", cut off at the limit" : "");
    else if (!delta.role && chunks++ > 0 && performance.now() > start)
      footer.textContent = `${(1000 * (chunks - 1) / (performance.now() - start)).toFixed(1)} tokens/s`;
    follow();
  }
}

function setRunning(controller) {
  running = controller;
  byId("send").hidden = Boolean(controller);
  byId("stop").hidden = !controller;
  log.setAttribute("aria-busy", Boolean(controller));
}

async function send(content) {
  const history = conversation, question = {role: "user", content};
  const bubble = Object.assign(document.createElement("article"), {className: "user", dir: "auto", textContent: content});
  const view = byId("answer").content.firstElementChild.cloneNode(true), footer = view.querySelector("footer");
  log.querySelectorAll(".unsent").forEach(each => each.remove());
  log.append(bubble, view);
  footer.textContent = "…";
  follows = true;
  follow();
  setRunning(new AbortController());
  try {
    await streamAnswer([...history, question], view, running.signal);
  } catch (error) {
    const wasStopped = running.signal.aborted;
    footer.textContent = wasStopped ? "Stopped" : error.message;
    footer.classList.toggle("error", !wasStopped);
  }
  setRunning(null);
  follow();
  view.normalize();
  const text = view.querySelector(".text").textContent, reasoning = view.querySelector(".reasoning").textContent;
  if (text || reasoning) {
    history.push(question, {role: "assistant", content: text, reasoning_content: reasoning || undefined});
  } else if (history === conversation) { // nothing came, so the message goes back to be sent again
    message.value ||= content;
    bubble.remove();
    view.classList.add("unsent");
    log.scrollTop = log.scrollHeight; // to the cause, which a long message would leave out of sight
  }
}

byId("composer").addEventListener("submit", event => {
  event.preventDefault();
  const content = message.value;
  if (running || !content.trim())
    return;
  if (!settings.checkValidity()) {
    showSettings(true);
    settings.reportValidity();
    return;
  }
  message.value = "";
  message.focus();
  send(content);
});
message.addEventListener("keydown", event => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    byId("composer").requestSubmit();
  }
});
byId("stop").addEventListener("click", () => running?.abort());
byId("clear").addEventListener("click", () => {
  running?.abort();
  conversation = [];
  log.replaceChildren();
  message.focus();
});
byId("toggle").addEventListener("click", () => showSettings(settings.hidden));
settings.elements.key.addEventListener("change", showModel);
showModel();
