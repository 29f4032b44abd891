// DOM, formatting and text helpers. User data enters the page only as text nodes.

const MAX_DISPLAYED_CHARACTERS = 300;
const WORD_BREAK = /([\s,;:/()"\-–]+|[&+])/;

const getElement = (id) => document.getElementById(id);
const formatNumber = (count) => count.toLocaleString("en-US");
const formatCount = (count, noun, plural = `${noun}s`) => `${formatNumber(count)} ${count === 1 ? noun : plural}`;
const formatAmount = (amount) => amount.toLocaleString("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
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

function createButton(className, label, action) {
  const button = createElement("button", className, label);
  button.addEventListener("click", action);
  return button;
}

/** Draw `pageSize` items, and a button that draws the next ones. `onExpand` receives the new visible count. */
function appendPaged(parent, items, pageSize, drawItem, { initialCount = pageSize, onExpand } = {}) {
  function drawPage(start, count) {
    const stop = items.length <= start + count + 1 ? items.length : start + count;
    const nodes = items.slice(start, stop).map(drawItem);
    if (stop === items.length) return nodes;
    const button = createButton("more", `Show more (${formatNumber(items.length - stop)} left)`, () => {
      button.replaceWith(...drawPage(stop, pageSize));
      onExpand?.(stop + pageSize);
    });
    return [...nodes, button];
  }
  parent.append(...drawPage(0, initialCount));
}

function appendToGroup(groups, key, value) {
  if (groups.has(key)) groups.get(key).push(value);
  else groups.set(key, [value]);
}

/** Remove case, accents, punctuation and spaces. Letters that Unicode does not decompose use the engine's table. */
function foldText(text) {
  const lower = text.toLowerCase().replace(/[&+]/g, "and");
  if (/^[ -~]*$/.test(lower)) return lower.replace(/[^a-z0-9]/g, "");
  return lower
    .normalize("NFKD")
    .toLowerCase()
    .replace(/[\u0300-\u036f\p{P}\p{C}\s]/gu, "")
    .replace(/[^ -~]/g, (letter) => run.letterFolds[letter] ?? letter);
}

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
