// Load a run's data, draw the report, and handle the toolbar and the keyboard.
//
// The report is a function of `run`, which Python builds, and of the actions in `view.log`. Every change redraws it.

const SEARCH_PAGE_SIZE = 20;
const SHORTCUTS = { y: "yes", n: "no", u: "undo", s: "save", arrowleft: "previous", k: "previous", arrowright: "next", j: "next" };

let run;
let view; // a DedupeView or a LinkView
const queue = new ReviewQueue();

const search = {
  result: null,
  reportScrollY: 0,

  update() {
    const query = getElement("search").value.trim();
    if (!this.result) this.reportScrollY = scrollY;
    this.result = query ? view.search(query) : null;
    visibleCountByList.delete("search");
    drawReport();
    scrollTo(0, query ? 0 : this.reportScrollY);
  },

  clear() {
    getElement("search").value = "";
    getElement("search").blur();
    this.update();
  },

  draw() {
    const { rowCount } = run.counts;
    const embeddedCount = view.table.rowCount;
    const scope = embeddedCount < rowCount ? ` This page has ${formatNumber(embeddedCount)} of the ${formatNumber(rowCount)} rows; the rest are only in the result file.` : "";
    getElement("found-count").textContent = `${this.result.label} found.${scope}`;
    getElement("found-items").replaceChildren(...this.result.draw("search", SEARCH_PAGE_SIZE));
  },
};

function drawReport() {
  const { log } = view;
  view.applyLines();
  getElement("found").hidden = !search.result;
  getElement("report").hidden = Boolean(search.result);
  getElement("picking").hidden = !picker.request;
  getElement("picking-prompt").textContent = picker.request?.prompt ?? "";
  getElement("undo").disabled = !log.canUndo();
  getElement("save").disabled = !run.app && !log.lines.size && !log.actions.length;
  getElement("storage-status").textContent = log.describeStatus();
  preserveFocus(() => {
    if (search.result) return search.draw();
    view.drawSections();
    queue.draw();
    drawDecisions();
    drawScores(run.scores);
    getElement("notes").replaceChildren(...run.notes.map((note) => createElement("li", "", note)));
    getElement("about").hidden = !run.notes.length;
  });
}

/** Show the result in `run`. With `isReset`, the questions and the listed clusters are ranked again. */
function loadRun(isReset) {
  view.log.loadRun();
  view.loadRun(isReset);
  view.applyLines();
  queue.loadRun(isReset);
  drawReport();
}

function undoAction() {
  if (!view.log.canUndo()) return;
  const { lines, description } = view.log.undoAction();
  drawReport();
  queue.reopenQuestion(lines);
  showNotice(`Undone: ${description}.`);
}

const COMMANDS = {
  yes: (event) => queue.answerQuestion("yes", event),
  no: (event) => queue.answerQuestion("no", event),
  previous: () => queue.showQuestion(queue.index - 1),
  next: () => queue.showQuestion(queue.index + 1),
  undo: undoAction,
  save: () => getElement("save").disabled || view.log.download(queue.findScore),
  "close-notice": () => showNotice(""),
  "close-search": () => search.clear(),
  "cancel-picking": () => picker.stop(),
  "close-conflict": () => getElement("conflict").close(),
};

function handleKey(event) {
  const input = getElement("search");
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]") || getElement("toolbar").hidden) return;
  if (event.key === "Escape") {
    if (isTextInput(event.target) && event.target !== input) return event.target.blur();
    if (!input.value) picker.stop();
    return search.clear();
  }
  if (isTextInput(event.target)) return;
  // While the user looks for a cluster, a letter is the start of a name and never a shortcut.
  if (event.key === "/" || search.result || picker.request) {
    if (event.key === "/") event.preventDefault();
    if (event.key.length === 1 && event.key !== " ") {
      input.focus();
      input.select();
    }
    return;
  }
  const command = SHORTCUTS[event.key.toLowerCase()];
  if (!command && !/^[1-9]$/.test(event.key)) return;
  event.preventDefault();
  if (event.repeat && command !== "previous" && command !== "next") return;
  if (command) COMMANDS[command](event);
  else queue.answerQuestion(Number(event.key) - 1, event);
}

/** Make one deliberate action press one button once. */
function guardButtons() {
  const findButton = (event) => event.target.closest?.("button:not(.repeatable)");
  const cancelEvent = (event) => {
    event.preventDefault();
    event.stopPropagation();
  };
  const onClick = (event) => {
    const button = findButton(event);
    // A button that kept the focus after a mouse click would be pressed again by Space, which is meant to scroll.
    if (event.detail > 0) event.target.closest?.("button")?.blur();
    if (button && event.detail > 1) cancelEvent(event);
  };
  document.addEventListener("click", onClick, true);
  document.addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && findButton(event) && cancelEvent(event), true);
}

function startReport(data, Log) {
  run = data;
  document.title = getElement("title").textContent = run.title;
  document.body.classList.add(run.mode);
  getElement("toolbar").hidden = false;
  view = run.mode === "link" ? new LinkView(Log) : new DedupeView(Log);
  view.loadRun(true);
  view.log.start();
  view.applyLines();
  queue.loadRun(true);
  drawReport();
  for (const [id, command] of Object.entries(COMMANDS)) getElement(id).addEventListener("click", command);
  getElement("search").addEventListener("input", () => search.update());
  document.addEventListener("keydown", handleKey);
}

function decompressData(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** The embedded data is the run, the run as gzip in base64, or null if the app serves it. */
async function startPage() {
  guardButtons();
  const data = JSON.parse(getElement("run").textContent);
  if (data === null) await startApp();
  else startReport(typeof data === "string" ? await decompressData(data) : data, BrowserLog);
  document.body.removeAttribute("aria-busy");
}

startPage();
