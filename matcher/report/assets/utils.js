// DOM, formatting and text helpers. User data enters the page only as text nodes.

const MAX_DISPLAYED_CHARACTERS = 300;
const MIN_PAGE_SIZE = 20;
const NOTICE_MILLISECONDS = 8000;
const WORD_BREAK = /([\s,;:/()"\-–]+|[&+])/;

const getElement = (id) => document.getElementById(id);
const formatNumber = (count) => count.toLocaleString("en-US");
const formatCount = (count, noun, plural = `${noun}s`) => `${formatNumber(count)} ${count === 1 ? noun : plural}`;
const formatShare = (share) => share.toLocaleString("en-US", { style: "percent", minimumFractionDigits: 1, maximumFractionDigits: 1 });
// Rounded down, so that a score under the threshold is never displayed as equal to it.
const formatScore = (score) => (score === null ? "" : (Math.floor(score * 100 + 1e-6) / 100).toFixed(2));
const truncateText = (text) => (text.length > MAX_DISPLAYED_CHARACTERS ? `${text.slice(0, MAX_DISPLAYED_CHARACTERS)}…` : text);

/** Falsy children are skipped, so that optional ones can be written as `condition && child`. */
function createElement(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children) if (child) node.append(child);
  return node;
}

const createHint = (text) => createElement("p", "hint", text);
const createBadge = (className, text) => createElement("span", `badge ${className}`, text);

const createHeading = (...children) => createElement("div", "spread", ...children);
const isTextInput = (element) => element.matches?.("input:not([type=checkbox]), select, textarea");

/** `action` receives the click event. A control with a `controlId` keeps the keyboard focus when the page is redrawn. */
function createButton(className, label, action, controlId) {
  const button = createElement("button", className, label);
  button.type = "button";
  button.addEventListener("click", action);
  if (controlId) button.dataset.control = controlId;
  return button;
}

/** Call `draw`, which replaces elements, and focus the replacement of the control that had the focus. */
function preserveFocus(draw) {
  const { control } = document.activeElement.dataset;
  const section = document.activeElement.closest("section[id]");
  draw();
  if (control) section.querySelector(`[data-control="${CSS.escape(control)}"]`)?.focus({ preventScroll: true });
}

const visibleCountByList = new Map();

/** Return the nodes of the first items, and a button that draws more. A redrawn list keeps its length by `listKey`. */
function drawPaged(listKey, items, initialCount, drawItem) {
  function drawPage(start, limit) {
    const stop = items.length <= limit + 1 ? items.length : limit;
    const nodes = items.slice(start, stop).flatMap(drawItem);
    if (stop === items.length) return nodes;
    const button = createButton("more", `Show more (${formatNumber(items.length - stop)} left)`, () => {
      visibleCountByList.set(listKey, stop + Math.max(stop, MIN_PAGE_SIZE));
      button.replaceWith(...drawPage(stop, visibleCountByList.get(listKey)));
    });
    return [...nodes, button];
  }
  return drawPage(0, visibleCountByList.get(listKey) ?? initialCount);
}

let noticeTimer;

/** Say what the last action did, or why it failed. Only an error stays until it is closed. */
function showNotice(text, isError = false) {
  clearTimeout(noticeTimer);
  if (!isError) noticeTimer = setTimeout(() => (getElement("notice").hidden = true), NOTICE_MILLISECONDS);
  getElement("notice-text").textContent = text;
  getElement("notice").classList.toggle("failed", isError);
  getElement("notice").hidden = !text;
}

function saveBlob(blob, fileName) {
  Object.assign(createElement("a", ""), { href: URL.createObjectURL(blob), download: fileName }).click();
}

function groupBy(items, getKey) {
  const groups = new Map();
  for (const item of items) appendToGroup(groups, getKey(item), item);
  return groups;
}

const sumBy = (items, getValue) => items.reduce((total, item) => total + getValue(item), 0);
const maxBy = (items, getValue) => items.reduce((best, item) => (getValue(item) > getValue(best) ? item : best));

function appendToGroup(groups, key, value) {
  if (groups.has(key)) groups.get(key).push(value);
  else groups.set(key, [value]);
}

/**
 * Remove case, accents and punctuation, and put one space around each word: "AT&T, Inc." gives " at and t inc ".
 * Letters that Unicode does not decompose use the engine's table.
 */
function foldWords(text) {
  let folded = text.toLowerCase();
  if (/[^ -~]/.test(folded)) {
    folded = folded.normalize("NFKD").toLowerCase().replace(/[\u0300-\u036f\p{Cf}]/gu, "");
    folded = folded.replace(/[^ -~]/g, (letter) => run.letterFolds[letter] ?? letter);
  }
  return ` ${folded} `.replace(/[&+]/g, " and ").replace(/['’]/g, "").replace(/[^\p{L}\p{M}\p{N}\p{So}]+/gu, " ");
}

const foldText = (text) => foldWords(text).replaceAll(" ", "");
const extractWords = (text) => new Set(truncateText(text).split(WORD_BREAK).map(foldText));

/** Mark each word of `text` that is missing from one of `otherWordSets`. */
function highlightDifferences(text, otherWordSets) {
  if (!text.trim()) return createElement("span", "hint", "(blank)");
  const segments = truncateText(text).split(WORD_BREAK).map((segment) => {
    const word = foldText(segment);
    return word && otherWordSets.some((words) => !words.has(word)) ? createElement("mark", "", segment) : segment;
  });
  return createElement("bdi", "", ...segments);
}

/** A 64-bit non-cryptographic hash, so that local storage contains no names. */
function hashText(text) {
  let low = 0x811c9dc5;
  let high = 0x9e3779b9;
  for (let index = 0; index < text.length; index++) {
    low = Math.imul(low ^ text.charCodeAt(index), 0x01000193);
    high = Math.imul(high ^ (high >>> 15) ^ text.charCodeAt(index), 0x85ebca6b) + low;
  }
  return `${(high >>> 0).toString(36)}.${(low >>> 0).toString(36)}`;
}

/** Union-find over any keys. An unseen key is its own set. */
class DisjointSets {
  parents = new Map();

  find(key) {
    let root = key;
    while (this.parents.has(root)) root = this.parents.get(root);
    while (key !== root) {
      const parent = this.parents.get(key);
      this.parents.set(key, root);
      key = parent;
    }
    return root;
  }

  union(left, right) {
    const [leftRoot, rightRoot] = [this.find(left), this.find(right)];
    if (leftRoot !== rightRoot) this.parents.set(rightRoot, leftRoot);
  }
}
