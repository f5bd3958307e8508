// The episode browser. Text from a run only ever goes into textContent.
"use strict";

const $ = (id) => document.getElementById(id);
const { episodes, fields } = JSON.parse($("data").textContent);
const number = (value, digits = 2) =>
  typeof value === "number" ? value.toFixed(digits) : String(value ?? "n/a");

function outcome(episode) {
  if (episode.error != null) return "error";
  return episode.success == null ? "unknown" : episode.success ? "solved" : "unsolved";
}

const FILTERS = {
  step: (episode) => `${episode.kind} ${episode.step}`,
  task: (episode) => episode.task ?? "unknown",
  outcome,
  kept: (episode) => (episode.kept == null ? "not filtered" : episode.kept ? "kept" : "dropped"),
};
// Each gives a rank. Episodes without one go last.
const SORTS = {
  "newest step": (episode) => -episode.step,
  "highest score": (episode) => episode.score == null ? null : -episode.score,
  "lowest score": (episode) => episode.score,
  "highest KL": (episode) => episode.kl == null ? null : -episode.kl,
};

let listed = [];
let current = 0;
let turn = 0;

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function holding(parent, children) {
  parent.replaceChildren();
  for (const child of children) parent.append(child);
  return parent;
}

function list() {
  const rank = (episode) => SORTS[$("sort").value](episode) ?? Number.MAX_VALUE;
  const passes = (episode) =>
    Object.entries(FILTERS).every(([id, of]) => !$(id).selectedIndex || of(episode) === $(id).value);
  listed = episodes.filter(passes).sort((a, b) => rank(a) - rank(b));
  $("count").textContent = `${listed.length} of ${episodes.length} episodes`;
  holding($("list"), listed.map(entry));
  $("episode").hidden = !listed.length;
  if (listed.length) choose(0);
}

function entry(episode, index) {
  const button = element("button", `${FILTERS.step(episode)} · ${episode.id}`, outcome(episode));
  const facts = [`score ${number(episode.score)}`];
  if (outcome(episode) !== "unknown") facts.unshift(outcome(episode));
  if (episode.kl != null) facts.push(`KL ${number(episode.kl, 3)}`);
  if (episode.kept === false) facts.push("dropped");
  button.append(element("span", facts.join(" · "), "quiet"));
  button.onclick = () => choose(index);
  return button;
}

function choose(index) {
  const box = $("list");
  box.children[current]?.removeAttribute("aria-current");
  current = Math.max(0, Math.min(listed.length - 1, index));
  const episode = listed[current];
  const button = box.children[current];
  button.setAttribute("aria-current", "true");
  const lowest = button.offsetTop + button.offsetHeight - box.clientHeight;
  box.scrollTop = Math.min(button.offsetTop, Math.max(lowest, box.scrollTop));
  $("name").textContent = `Episode ${episode.id}, ${episode.kind} step ${episode.step}`;
  const about = {
    task: episode.task,
    problem: episode.problem_id,
    outcome: outcome(episode),
    proposal: episode.outcome,
    score: number(episode.score),
    "ended by": episode.end_reason,
    error: episode.error,
  };
  $("about").textContent = known(about).map((pair) => pair.join(" ")).join(" · ");
  show(0);
}

function show(index) {
  const turns = listed[current].turns.map((places) => Object.fromEntries(places.map((n) => fields[n])));
  turn = Math.max(0, Math.min(turns.length - 1, index));
  const row = turns[turn];
  $("turn").textContent = `Turn ${turn + 1} of ${turns.length}`;
  $("back").disabled = turn === 0;
  $("forward").disabled = turn === turns.length - 1;
  $("prompt").textContent = wholePrompt(turns, row);
  $("prompt").scrollTop = $("prompt").scrollHeight;
  $("reply").textContent = row.output;
  holding($("boards"), boards(row));
  holding($("facts"), facts(row).map(([name, value]) =>
    holding(element("tr"), [element("th", name), element("td", value)])));
}

function wholePrompt(turns, row) {
  let text = row.input ?? "";
  while (row.parent_turn != null) {
    const parent = turns.find((other) => other.turn === row.parent_turn && other.turn < row.turn);
    if (!parent) return `[turn ${row.parent_turn} is missing from the file]${text}`;
    text = (parent.input ?? "") + parent.output + text;
    row = parent;
  }
  return text;
}

function known(values) {
  return Object.entries(values).filter(([, value]) => value != null);
}

function facts(row) {
  const parts = Object.entries(row.reward_breakdown ?? {});
  return [
    ["action", row.action === "" ? "read by an outside agent" : (row.action ?? "none (invalid)")],
    ["reward", number(row.reward)],
    ...parts.map(([name, value]) => [`· ${name}`, number(value, 3)]),
    ...known({ advantage: row.advantage, KL: row.kl }).map(([name, x]) => [name, number(x, 3)]),
    ...known({ "reply ended by": row.finish_reason, weights: row.weight_version, info: row.info }),
  ];
}

function boards(row) {
  const own = row.map ? grid("Agent's map", row.map, row.wrong) : null;
  if (!row.board) return own ? [own] : [];
  if (own) own.append(element("p", `${row.wrong.length} wrong`, "quiet"));
  return [grid("True board", row.board), grid("View", row.view), own ?? element("h4", "No valid map")];
}

function grid(title, rows, wrong = []) {
  const marked = new Set(wrong.map(String));
  const lines = rows.map((line, r) =>
    holding(element("tr"), [...line].map((symbol, c) => {
      const cell = element("td", symbol, marked.has(`${r},${c}`) ? "wrong" : "");
      cell.dataset.symbol = symbol;
      return cell;
    })));
  return holding(element("div"), [element("h4", title), holding(element("table", "", "board"), lines)]);
}

function onKey(event) {
  const move = {
    ArrowLeft: () => show(turn - 1),
    ArrowRight: () => show(turn + 1),
    ArrowUp: () => choose(current - 1),
    ArrowDown: () => choose(current + 1),
  }[event.key];
  if (!move || !listed.length || event.altKey || event.ctrlKey || event.metaKey) return;
  // Up and down belong to an open menu, and to the page while the browser is out of sight.
  const { top, bottom } = $("list").getBoundingClientRect();
  const elsewhere = event.target.tagName === "SELECT" || top > innerHeight / 2 || bottom < 0;
  if (elsewhere && ["ArrowUp", "ArrowDown"].includes(event.key)) return;
  event.preventDefault();
  move();
}

for (const [id, of] of Object.entries(FILTERS)) {
  holding($(id), ["all", ...new Set(episodes.map(of))].map((name) => new Option(name, name)));
}
holding($("sort"), Object.keys(SORTS).map((name) => new Option(name, name)));
for (const id of [...Object.keys(FILTERS), "sort"]) $(id).onchange = list;
$("back").onclick = () => show(turn - 1);
$("forward").onclick = () => show(turn + 1);
document.addEventListener("keydown", onKey);
list();
