// The question queue, its keyboard shortcuts, and the controls for undo, conflicts and download.

const QUEUE_PAGE_SIZE = 100;
const VISIBLE_DECISIONS = 10;

/** Record an action, or show the decisions that it contradicts. Returns whether it was recorded. */
function submitAction(log, lines, withdrawnKeys = []) {
  const conflict = log.addAction(lines, withdrawnKeys);
  if (!conflict) return true;
  const dialog = getElement("conflict");
  const items = conflict.map((line) => drawDecisionLine(log, line, () => dialog.close()));
  getElement("conflict-lines").replaceChildren(...items);
  dialog.showModal();
  return false;
}

function drawDecisionLine(log, line, onWithdraw) {
  const button = createButton("small", "Withdraw", () => {
    log.addAction([], [line.key]);
    onWithdraw?.();
  });
  const badge = log.isApplied(line) && createBadge("", "applied in this run");
  return createElement("li", "spread", createElement("span", "", createElement("bdi", "", describeLine(line)), " ", badge), line.isFixed ? createBadge("", "distinct source") : button);
}

/** `view` is a DedupeView or a LinkView. */
class ReviewQueue {
  constructor(view) {
    this.view = view;
    this.log = view.log;
    this.questions = view.questions;
    // At `questions.length`, the queue is finished and no question is shown.
    this.index = this.findOpenQuestion(0);
    this.indexByAction = new WeakMap();
    this.log.listeners.push(() => this.draw());
    getElement("review-scope").append(view.describeScope());
    getElement("review-form").hidden = !this.questions.length;
    this.addListeners();
    this.draw();
  }

  /** Return the first question from `start` on, wrapping around, that no answer determines. */
  findOpenQuestion(start) {
    const count = this.questions.length;
    for (let offset = 0; offset < count; offset++) {
      const index = (start + offset) % count;
      if (!this.view.getAnswer(this.questions[index])) return index;
    }
    return count;
  }

  showQuestion(index) {
    this.index = Math.min(Math.max(index, 0), this.questions.length);
    this.draw();
  }

  /** Answer the current question only if it is visible. Otherwise, scroll to it. */
  answerQuestion(choice) {
    const question = this.questions[this.index];
    if (!question) return;
    const names = getElement("pair").querySelector(".names");
    const { top, bottom } = names.getBoundingClientRect();
    const middle = (top + bottom) / 2;
    if (middle < getElement("toolbar").getBoundingClientRect().bottom || middle > innerHeight) {
      names.scrollIntoView({ block: "center" });
      return;
    }
    const action = this.view.buildAnswer(question, choice);
    const index = this.index;
    if (!action || !submitAction(this.log, ...action)) return;
    this.indexByAction.set(this.log.actions.at(-1), index);
    this.showQuestion(this.findOpenQuestion(index + 1));
  }

  undoAction() {
    if (!this.log.canUndo()) return;
    const action = this.log.undoAction();
    const question = action.lines.length && this.view.findQuestion(action.lines[0]);
    const index = this.indexByAction.get(action) ?? (question ? this.questions.indexOf(question.parent ?? question) : -1);
    if (index >= 0) this.showQuestion(index);
    else if (this.index === this.questions.length) this.showQuestion(this.findOpenQuestion(0));
  }

  downloadDecisions() {
    if (getElement("save").disabled) return;
    const link = createElement("a", "");
    const csv = this.log.formatCsv((line) => this.view.findQuestion(line));
    link.href = URL.createObjectURL(new Blob([csv], { type: "text/csv" }));
    link.download = "decisions.csv";
    link.click();
    this.log.isDownloaded = true;
    this.draw();
  }

  draw() {
    const answers = this.questions.map((question) => this.view.getAnswer(question));
    const question = this.questions[this.index];
    const decidedCount = answers.filter(Boolean).length;
    const drawAnswer = (answer) => createElement("span", `verdict ${answer?.className ?? ""}`, answer?.label);
    if (question) {
      const heading = createHint([`Question ${formatNumber(this.index + 1)}`, ...this.view.listDetails(question)].join(" · "));
      const badge = this.view.isNew(question) && createBadge("new", "new row");
      getElement("pair").replaceChildren(
        createElement("div", "spread", createElement("div", "spread", heading, badge), drawAnswer(answers[this.index])),
        ...this.view.drawQuestion(question, (choice) => this.answerQuestion(choice)),
      );
    } else {
      const openCount = this.questions.length - decidedCount;
      const message = openCount ? `End of the list. ${formatCount(openCount, "question")} still open.` : "Every question is answered.";
      getElement("pair").replaceChildren(createElement("p", "finished", `${message} Download your decisions to apply them.`));
    }
    getElement("context").replaceChildren(...(question ? this.view.drawContext(question) : []));
    for (const button of document.querySelectorAll("#controls .answer")) button.disabled = !question;
    getElement("progress").textContent = this.questions.length ? `${formatNumber(decidedCount)} of ${formatNumber(answers.length)} decided` : "";
    this.drawQueue(answers.map((answer) => () => drawAnswer(answer)));
    this.drawStatus();
  }

  /** Only the page of the queue around the current question is in the DOM. */
  drawQueue(answerDrawers) {
    const start = Math.max(0, this.index - QUEUE_PAGE_SIZE / 2);
    const items = this.questions.slice(start, start + QUEUE_PAGE_SIZE).map((question, offset) => {
      const index = start + offset;
      const names = this.view.listNames(question).map((name) => createElement("bdi", "", truncateText(name)));
      const score = createElement("span", "score", formatScore(question.score));
      const item = createElement("li", index === this.index ? "current" : "", score, ...names, answerDrawers[index]());
      item.classList.toggle("is-new", this.view.isNew(question));
      item.addEventListener("click", () => this.showQuestion(index));
      return item;
    });
    const queue = getElement("queue");
    queue.replaceChildren(...items);
    const current = items[this.index - start] ?? items.at(-1);
    if (current) queue.scrollTop = current.offsetTop - (queue.clientHeight - current.offsetHeight) / 2;
  }

  drawStatus() {
    const { log } = this;
    const changeCount = log.countChanges();
    getElement("save").disabled = !changeCount && !log.lines.size;
    getElement("undo").disabled = !log.canUndo();
    const status = getElement("storage-status");
    status.classList.toggle("warning", !log.isStored);
    // A page cannot tell whether the browser accepted a download.
    if (log.isDownloaded) status.textContent = "Download requested. Check that decisions.csv arrived, then rerun with that one file.";
    else if (!log.isStored) status.textContent = "This browser cannot remember your decisions: download them before you leave.";
    else status.textContent = changeCount ? `${formatCount(changeCount, "change")} to download and rerun with.` : "";
    const lines = [...log.lines.values()].reverse();
    getElement("decisions").hidden = !lines.length;
    getElement("decisions-count").textContent = formatCount(lines.length, "decision");
    getElement("decision-lines").replaceChildren();
    appendPaged(getElement("decision-lines"), lines, VISIBLE_DECISIONS, (line) => drawDecisionLine(log, line));
  }

  addListeners() {
    const actions = {
      yes: () => this.answerQuestion("yes"),
      no: () => this.answerQuestion("no"),
      previous: () => this.showQuestion(this.index - 1),
      next: () => this.showQuestion(this.index + 1),
      undo: () => this.undoAction(),
      save: () => this.downloadDecisions(),
    };
    for (const [id, action] of Object.entries(actions)) getElement(id).addEventListener("click", action);
    const shortcuts = { y: "yes", n: "no", u: "undo", s: "save", arrowleft: "previous", k: "previous", arrowright: "next", j: "next" };
    document.addEventListener("keydown", (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey || event.target === getElement("search")) return;
      const id = shortcuts[event.key.toLowerCase()];
      const isDigit = /^[1-9]$/.test(event.key);
      const isQueueHidden = getElement("report").hidden && id !== "undo" && id !== "save";
      if (!(id || isDigit) || isQueueHidden || getElement("conflict").open) return;
      event.preventDefault();
      if (event.repeat && id !== "previous" && id !== "next") return;
      if (id) actions[id]();
      else this.answerQuestion(Number(event.key) - 1);
    });
  }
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
