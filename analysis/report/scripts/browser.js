// The episode browser. The address holds all its state: an action changes the address, and `show`
// then makes the page agree with that.

const data = JSON.parse($("data").textContent);
const source = data ? offlineSource(data) : servedSource();
const POLL_MILLISECONDS = 2000;
const NO_EPISODE = { kind: null, step: null, episode: null, turn: null, beside: null };

let overview = null;
let listing = { key: null, total: 0, episodes: [] };
let opened = null; // The episode that is shown, with its partners at other steps.
let latest = 0; // Counts calls of `show`, so that a slow one cannot overwrite a later one.

function address() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

function write(changes, method) {
  const state = { ...address(), run: overview.run, ...changes };
  history[method](null, "", `#${new URLSearchParams(known(state))}`);
}

// Back undoes each choice of an episode or a filter, and not each turn.
function go(changes, method = "pushState") {
  write(changes, method);
  return show();
}

function goToTurn(turn) {
  return go({ turn }, "replaceState");
}

function goToEpisode({ kind, step, id }) {
  return go({ ...NO_EPISODE, kind, step, episode: id });
}

function openStep(place, cause = null) {
  go({ ...NO_EPISODE, of: place, cause, task: null, outcome: null, filtered: null, search: null });
  $("episodes").scrollIntoView();
}

function isSame(one, other) {
  return one?.kind === other.kind && one.step === other.step && one.id === other.id;
}

function offer(menu, choices, value) {
  const all = value && !choices.some(([one]) => one === value) ? [...choices, [value, value]] : choices;
  if (menu.dataset.choices !== JSON.stringify(all)) { // Filling a menu that is open would close it.
    holding(menu, all.map(([one, label]) => new Option(label, one)));
    menu.dataset.choices = JSON.stringify(all);
  }
  menu.value = value ?? all[0][0];
}

function drawMenus(state) {
  const choices = (values) => [["", "all"], ...values.map((value) => [value, value])];
  offer($("step"), choices(overview.places.map((place) => place.join(" "))), state.of);
  for (const name of MENUS) offer($(name), choices(overview.options[name]), state[name]);
  offer($("sort"), Object.keys(SORTS).map((name) => [name, name]), state.sort);
  if (document.activeElement !== $("search")) $("search").value = state.search ?? "";
}

function queryOf(state) {
  const filters = Object.fromEntries([...MENUS, "sort", "search"].map((name) => [name, state[name]]));
  return { ...filters, ...(state.of ? parsePlace(state.of) : {}) };
}

// It keeps as many episodes as were listed, so that a live run does not shorten the list.
async function listingOf(state) {
  const query = queryOf(state);
  const key = JSON.stringify(query);
  const wanted = key === listing.key ? listing.wanted : 1;
  if (key === listing.key && !listing.isStale) return listing;
  let [episodes, total] = [[], 0];
  do {
    const part = await source.episodes({ ...query, offset: episodes.length });
    [episodes, total] = [[...episodes, ...part.episodes], part.total];
  } while (episodes.length < Math.min(wanted, total));
  return { key, total, episodes, wanted };
}

function listMore() {
  listing = { ...listing, wanted: listing.episodes.length + 1, isStale: true };
  return show();
}

function drawList() {
  const entries = listing.episodes.map((outline, index) => {
    const facts = [
      outline.cause ?? (outline.outcome !== "unknown" && outline.outcome),
      `score ${number(outline.score)}`,
      outline.kl != null && `KL ${number(outline.kl)}`,
      outline.filtered === "dropped" && "dropped",
    ];
    const attributes = { id: `entry-${index}`, role: "option", class: outline.outcome, onclick: () => goToEpisode(outline) };
    return html("div", attributes, `${placeOf(outline)} · ${outline.id}`, html("span", { class: "quiet" }, facts.filter(Boolean).join(" · ")));
  });
  holding($("list"), entries);
  $("count").textContent = `${listing.total} episode${listing.total === 1 ? "" : "s"}`;
  $("more").hidden = listing.episodes.length >= listing.total;
}

function currentIndex() {
  return listing.episodes.findIndex((outline) => isSame(opened?.episode.outline, outline));
}

function markCurrent() {
  const [box, entry] = [$("list"), $("list").children[currentIndex()]];
  const marked = box.querySelector("[aria-selected]");
  if (marked === entry) return;
  marked?.removeAttribute("aria-selected");
  if (!entry) return;
  entry.setAttribute("aria-selected", "true");
  box.setAttribute("aria-activedescendant", entry.id);
  if (box.dataset.shown !== entry.firstChild.textContent) { // A live run must not undo scrolling.
    const lowest = entry.offsetTop + entry.offsetHeight - box.clientHeight;
    box.scrollTop = Math.min(entry.offsetTop, Math.max(lowest, box.scrollTop));
    box.dataset.shown = entry.firstChild.textContent;
  }
}

// For each other step that played this problem, its episode from the same start if it has one.
async function partnersOf(outline) {
  if (outline.problem == null) return [];
  const { kind, task, problem, id } = outline;
  const partners = await source.partners({ kind, task, problem, ending: id.slice(id.lastIndexOf("-")) });
  return partners.filter((one) => one.step !== outline.step);
}

async function openedOf(wanted, beside) {
  const isKept = isSame(opened?.episode.outline, wanted) && !opened.isStale;
  const episode = isKept ? opened.episode : await source.episode(wanted);
  if (!episode) return null;
  const partners = isKept ? opened.partners : await partnersOf(episode.outline);
  const partner = partners.find((one) => String(one.step) === beside);
  const other = partner && (isSame(opened?.other?.outline, partner) ? opened.other : await source.episode(partner));
  return { episode, partners, other };
}

// An episode opens on the turn that explains why it is at the top of the list, or why it was lost.
function tellingTurn({ outline, turns }, sort) {
  if (sort !== "highest KL") return outline.cause_turn ?? turns[0].turn;
  return turns.reduce((best, row) => ((row.kl ?? 0) > (best.kl ?? 0) ? row : best)).turn;
}

function drawReading(state) {
  const { episode, partners, other } = opened;
  const asked = Number.parseInt(state.turn);
  const wanted = Number.isNaN(asked) ? tellingTurn(episode, state.sort) : asked;
  const numbers = (other?.turns.length > episode.turns.length ? other : episode).turns.map((row) => row.turn);
  const turn = numbers.findLast((one) => one <= wanted) ?? numbers[0];
  const { kind, step, id } = episode.outline;
  write({ kind, step, episode: id, turn }, "replaceState");
  Object.assign(opened, { turn, numbers });
  $("turn").textContent = `Turn ${turn} (of ${numbers[0]} to ${numbers.at(-1)})`;
  $("back").disabled = turn === numbers[0];
  $("forward").disabled = turn === numbers.at(-1);
  const choices = partners.map((one) => [String(one.step), `step ${one.step}: ${one.outcome}`]);
  offer($("beside"), [["", "no other step"], ...choices], other ? state.beside : null);
  $("beside").parentNode.hidden = !partners.length;
  $("other").hidden = !other;
  for (const [pane, one] of [[$("episode"), episode], [$("other"), other]]) {
    const key = one && JSON.stringify([one.outline, one.replays, turn]);
    if (one && pane.dataset.key !== key) drawEpisode(pane, one, turn, goToTurn);
    pane.dataset.key = key;
  }
}

function drawAbsence(state, wanted) {
  const places = overview.places.map(([kind, step]) => ({ kind, step }));
  const asked = state.of && parsePlace(state.of);
  const hint = source.isLive ? "" : " The command agent-analysis serve shows them all.";
  let parts = [];
  if (state.run && state.run !== overview.run) parts = [`The address was for the run ${state.run}, and this is ${overview.run}.`];
  else if (asked && !places.some((place) => placeOf(place) === state.of)) {
    const distance = (place) => Math.abs(place.step - asked.step);
    const [nearest] = places.filter((place) => place.kind === asked.kind).sort((a, b) => distance(a) - distance(b));
    parts = [`This page has no episodes of ${asked.kind} step ${asked.step}.${hint} `];
    if (nearest) parts.push(link(`Open step ${nearest.step}, the nearest that it has.`, () => openStep(placeOf(nearest), state.cause)));
  } else if (wanted && !opened) parts = [`This page has no episode ${wanted.id} in ${placeOf(wanted)}.${hint}`];
  holding($("absent"), parts).hidden = !parts.length;
}

async function show() {
  const [state, call] = [address(), ++latest];
  document.body.setAttribute("aria-busy", "true");
  drawMenus(state);
  const named = state.episode && { kind: state.kind, step: Number(state.step), id: state.episode };
  const listed = listingOf(state);
  const wanted = named || (await listed).episodes[0];
  const found = wanted && (await openedOf(wanted, state.beside));
  if (call !== latest) return;
  opened = found;
  $("reading").hidden = !opened;
  if (opened) drawReading(state);
  drawAbsence(state, wanted);
  const list = await listed; // An episode is shown without waiting for a slow search.
  if (call !== latest) return;
  if (list !== listing) {
    listing = list;
    drawList();
  }
  markCurrent();
  document.body.removeAttribute("aria-busy");
}

function stepTurn(by) {
  const turn = opened?.numbers[opened.numbers.indexOf(Number(address().turn)) + by];
  if (turn != null) goToTurn(turn);
}

async function stepEpisode(by) {
  const index = currentIndex() + by;
  if (index === listing.episodes.length && index < listing.total) await listMore();
  if (listing.episodes[index]) goToEpisode(listing.episodes[index]);
}

function onKey(event) {
  if (event.altKey || event.ctrlKey || event.metaKey || event.shiftKey || event.target === $("search")) return;
  const turns = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const episodes = event.target === $("list") && { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (turns || episodes) event.preventDefault();
  if (turns) stepTurn(turns);
  if (episodes) stepEpisode(episodes);
}

async function refresh() {
  const newest = await source.overview();
  $("trouble").hidden = true;
  if (JSON.stringify(newest) === JSON.stringify(overview)) return;
  const isFirst = overview === null;
  overview = newest;
  drawOverview(overview, openStep);
  listing = { ...listing, isStale: true };
  if (opened) opened.isStale = true;
  if (isFirst && address().episode) $("episodes").scrollIntoView();
  await show();
}

function complain(error) {
  holding($("trouble"), [`The page may be out of date: ${error.message}`]).hidden = false;
}

async function follow() {
  await refresh().catch(complain);
  if (source.isLive) setTimeout(follow, POLL_MILLISECONDS);
}

for (const name of [...MENUS, "sort", "search"]) {
  $(name).onchange = () => go({ ...NO_EPISODE, [name]: $(name).value || null });
}
$("step").onchange = () => go({ ...NO_EPISODE, of: $("step").value || null });
$("beside").onchange = () => go({ beside: $("beside").value || null });
$("back").onclick = () => stepTurn(-1);
$("forward").onclick = () => stepTurn(1);
$("more").onclick = listMore;
document.addEventListener("keydown", onKey);
addEventListener("popstate", () => {
  $("search").value = address().search ?? "";
  show();
});
addEventListener("unhandledrejection", (event) => complain(event.reason));
document.body.setAttribute("aria-busy", "true");
follow();
