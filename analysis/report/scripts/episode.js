// One turn of one episode. Turns have the numbers that the trajectory file gives them.

const SYMBOLS = { "#": "wall", _: "floor", O: "target", X: "box", "√": "box on target", P: "player", S: "player on target", "?": "not seen" };
const REPLY_PARTS = /(<think>[^]*?(?:<\/think>|$)|<tool_call>[^]*?(?:<\/tool_call>|$))/;

// The turn with that number, or else the nearest.
function turnAt(episode, wanted) {
  return episode.turns.findLast((row) => row.turn <= wanted) ?? episode.turns[0];
}

function drawEpisode(pane, episode, wanted, goTo) {
  const { outline } = episode;
  const row = turnAt(episode, wanted);
  const about = {
    task: outline.task,
    problem: outline.problem,
    outcome: outline.outcome,
    proposal: episode.outcome,
    score: number(outline.score),
    "ended by": episode.end_reason,
    against: episode.opponents && Object.entries(episode.opponents).map(([seat, who]) => `${who} as ${seat}`).join(", "),
    "a branch of": episode.parent_id,
    error: episode.error,
  };
  const prompt = html("pre", { class: "prompt" }, html("span", { class: "earlier" }, earlierPrompt(episode.turns, row)), row.input);
  holding(pane, [
    html("h3", { class: "name" }, `Episode ${outline.id}, ${outline.kind} step ${outline.step}`),
    html("p", { class: "about quiet" }, known(about).map((pair) => pair.join(" ")).join(" · ")),
    findings(episode, goTo),
    turnStrip(episode, row, goTo),
    episode.replays.map((replay) => replayStrip(replay, episode, row, goTo)),
    row.turn !== wanted && html("p", { class: "note" }, `It has no turn ${wanted}, so this is turn ${row.turn}.`),
    html("div", { class: "state" }, boards(episode, row), pairs(facts(row), "facts")),
    row.board && legend(row),
    html("div", { class: "texts" },
      html("div", {}, html("h4", {}, "Prompt"), prompt),
      html("div", {}, html("h4", {}, row.role ? `Reply of ${row.role}` : "Reply"), html("pre", { class: "reply" }, replyParts(row.output)))),
  ]);
  prompt.scrollTop = prompt.scrollHeight;
}

function findings({ outline, turns }, goTo) {
  const wrong = turns.find((row) => row.board && (!row.map || row.wrong.length));
  const finding = (text, turn) => html("p", {}, text, link(`turn ${turn}`, () => goTo(turn)));
  return html("div", { class: "findings" },
    outline.cause != null && finding(`Cause of the loss: ${outline.cause}, at `, outline.cause_turn),
    wrong && turns.some((row) => row.map) && finding("First wrong or missing map: ", wrong.turn));
}

function stripCell(turn, current, goTo, attributes, ...lines) {
  const state = { "aria-current": turn === current.turn ? "true" : null, tabindex: -1, onclick: () => goTo(turn) };
  return html("button", { ...state, ...attributes }, lines.map((line) => html("span", {}, line)));
}

function turnStrip({ turns }, current, goTo) {
  if (turns.length < 2) return null;
  const brief = (row) => (row.action == null ? "invalid" : row.action.slice(0, 14));
  return html("div", { class: "strip turns" },
    turns.map((row) => stripCell(row.turn, current, goTo, {}, String(row.turn), row.role, brief(row))));
}

function replayStrip(replay, { turns }, current, goTo) {
  const bySuccess = replay.before[0].success != null;
  const value = (chance) => (bySuccess ? percent(chance.success) : number(chance.score));
  const span = (chance) => (bySuccess ? [chance.low, chance.high].map(percent) : [chance.score_low, chance.score_high].map(number));
  const whole = (chance) => value(chance) + (chance.continuations ? ` [${span(chance).join(", ")}]` : "");
  const cells = replay.before.map((chance, turn) => {
    const look = {
      class: turn === replay.lost_at ? "lost" : null,
      style: `background: rgb(46 158 91 / ${0.7 * (chance.success ?? 0)})`,
      title: `before ${whole(chance)}, after ${whole(replay.after[turn])}`,
    };
    return stripCell(turn, current, goTo, look, String(turn), value(chance));
  });
  const { change } = replay;
  const mishap = turns.at(-1).failure_cause === "draw" ? "The win was missed" : "The game was lost";
  const sentences = [
    `Before this turn ${whole(replay.before[current.turn])}, and after it ${whole(replay.after[current.turn])}.`,
    replay.lost_at != null && `${mishap} at turn ${replay.lost_at}.`,
    change && `With ${change.what} at turn ${change.turn}: ${whole(change.changed)}, against ${whole(change.unchanged)} without.`,
  ];
  return html("div", { class: "replay" },
    html("h4", {}, `Replay: ${bySuccess ? "the chance of success" : "the mean score"} before each turn, from ${replay.before[0].continuations} continuations`),
    html("div", { class: "strip" }, cells),
    html("p", {}, sentences.filter(Boolean).join(" ")),
    replay.notes.map((note) => html("p", { class: "quiet" }, `Note: ${note}.`)));
}

// What a prompt repeats of earlier turns, which the file leaves out.
function earlierPrompt(turns, row) {
  let text = "";
  while (row.parent_turn != null) {
    const parent = turns.find((other) => other.turn === row.parent_turn && other.turn < row.turn);
    if (!parent) return `[turn ${row.parent_turn} is missing from the file]${text}`;
    text = (parent.input ?? "") + parent.output + text;
    row = parent;
  }
  return text;
}

function replyParts(reply) {
  const kind = (part) => (part.startsWith("<think>") ? "reasoning" : "call");
  return reply.split(REPLY_PARTS).map((part, n) => (n % 2 ? html("span", { class: kind(part) }, part) : part));
}

function facts(row) {
  const refused = row.sent_action == null ? "none (malformed)" : `invalid: ${row.sent_action}`;
  const parts = Object.entries(row.reward_breakdown ?? {});
  return [
    ...known({ role: row.role, action: row.action === "" ? null : (row.action ?? refused), "went wrong": row.failure_cause }),
    ["reward", number(row.reward)],
    ...parts.map(([name, value]) => [`· ${name}`, number(value)]),
    ...known({ advantage: row.advantage, KL: row.kl }).map(([name, value]) => [name, number(value)]),
    ...known({ "reply ended by": row.finish_reason, weights: row.weight_version, info: row.info }),
    ...(row.shared ? [["trained", "as a turn of the episode that this branches from"]] : []),
  ];
}

function boards(episode, row) {
  const own = row.map && grid("Agent's map", row.map, { wrong: row.wrong, guessed: row.guessed });
  if (!row.board) return own && html("div", { class: "boards" }, own);
  const final = row === episode.turns.at(-1) && episode.final_board;
  return html("div", { class: "boards" },
    grid("True board", row.board), grid("View", row.view), own ?? html("h4", {}, "No valid map"),
    final && grid("Final board", final));
}

function grid(title, rows, marks = {}) {
  const markOf = (r, c) => Object.keys(marks).find((name) => marks[name].some(([y, x]) => y === r && x === c));
  const lines = rows.map((line, r) =>
    html("tr", {}, [...line].map((symbol, c) => html("td", { "data-symbol": symbol, class: markOf(r, c) }, symbol))));
  return html("div", {}, html("h4", {}, title), html("table", { class: "board" }, lines));
}

function legend(row) {
  const shown = [...row.board, ...(row.map ?? [])].join("");
  const key = (attributes, symbol, meaning) => html("span", {}, html("b", attributes, symbol), meaning);
  return html("p", { class: "legend" },
    Object.entries(SYMBOLS).filter(([symbol]) => shown.includes(symbol)).map(([symbol, name]) => key({ "data-symbol": symbol }, symbol, name)),
    key({ class: "wrong" }, "", "differs from the true board"),
    key({ class: "guessed" }, "", "a right guess at a cell that was never seen"));
}
