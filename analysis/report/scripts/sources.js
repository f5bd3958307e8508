// Where the run comes from: the page's own data, or the server. Both answer the same questions.

const PAGE = 200;
const MENUS = ["task", "outcome", "cause", "filtered"];
// Each gives a rank. Episodes without one go last.
const SORTS = {
  "newest step": (outline) => -outline.step,
  "highest score": (outline) => (outline.score == null ? null : -outline.score),
  "lowest score": (outline) => outline.score,
  "highest KL": (outline) => (outline.kl == null ? null : -outline.kl),
};

function offlineSource({ overview, episodes, fields }) {
  const outlines = episodes.map((episode) => episode.outline);
  const places = [...new Set(outlines.map(placeOf))].map((text) => Object.values(parsePlace(text)));
  const values = (name) => [...new Set(outlines.map((outline) => outline[name]))];
  const options = Object.fromEntries(MENUS.map((name) => [name, values(name).filter(Boolean).sort()]));

  function finder(search) {
    const holds = (text) => typeof text === "string" && text.toLowerCase().includes(search.toLowerCase());
    const found = fields.map(([name, value]) => (name === "input" || name === "output") && holds(value));
    return ({ outline, turns }) =>
      holds(outline.id) || holds(outline.problem) || turns.some((turn) => turn.some((n) => found[n]));
  }

  return {
    isLive: false,
    overview: async () => ({ ...overview, places, options }),
    async episodes({ search, sort, offset = 0, ...filters }) {
      const rank = (outline) => (SORTS[sort] ?? SORTS["newest step"])(outline) ?? Number.MAX_VALUE;
      const passing = episodes
        .filter(({ outline }) => known(filters).every(([name, value]) => outline[name] === value))
        .filter(search ? finder(search) : () => true)
        .map((episode) => episode.outline)
        .sort((a, b) => rank(a) - rank(b) || a.kind.localeCompare(b.kind));
      return { total: passing.length, episodes: passing.slice(offset, offset + PAGE) };
    },
    async partners({ kind, task, problem, ending }) {
      const byStep = new Map();
      for (const one of outlines.filter((o) => o.kind === kind && o.task === task && o.problem === problem)) {
        if (!byStep.has(one.step) || one.id.endsWith(ending)) byStep.set(one.step, one);
      }
      return [...byStep.values()].sort((a, b) => a.step - b.step);
    },
    async episode({ kind, step, id }) {
      const found = episodes.find(({ outline: o }) => o.kind === kind && o.step === step && o.id === id);
      const turns = found?.turns.map((turn) => Object.fromEntries(turn.map((n) => fields[n])));
      return found ? { ...found, turns } : null;
    },
  };
}

function servedSource() {
  async function ask(route, query = {}) {
    const response = await fetch(`api/${route}?${new URLSearchParams(known(query))}`);
    const answer = await response.json();
    if (!response.ok) throw new Error(answer?.error ?? response.statusText);
    return answer;
  }
  return {
    isLive: true,
    overview: () => ask("overview"),
    episodes: (query) => ask("episodes", query),
    partners: (query) => ask("partners", query),
    episode: ({ kind, step, id }) => ask("episode", { kind, step, id }),
  };
}
