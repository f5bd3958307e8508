// The headline, the charts, the tables and the settings.

function drawOverview(overview, openStep) {
  const held = new Set(overview.places.map((place) => place.join(" ")));
  const steps = { has: (place) => held.has(place), open: openStep };
  const plots = (charts) => html("div", { class: "plots" }, charts.map((chart) => drawChart(chart, steps)));
  const note = (id, text) => text && html("p", { id, class: "note" }, text);
  const quiet = (text) => html("p", { class: "quiet" }, text);
  const section = (id, title, ...parts) => html("section", { id }, html("h2", {}, title), parts);
  const opened = new Set([...document.querySelectorAll("#maps details[open]")].map((one) => one.dataset.kind));
  const tables = Object.entries(overview.tables).map(([kind, [titles, ...rows]]) =>
    html("details", { "data-kind": kind, open: opened.has(kind) || !overview.maps.length ? "" : null },
      html("summary", {}, `Table for ${kind}`),
      html("table", { class: "numbers" },
        html("tr", {}, titles.map((title) => html("th", {}, title))),
        rows.map((row) => html("tr", {}, row.map((value) => html("td", {}, value)))))));

  holding($("overview"), [
    html("dl", { class: "headline" },
      overview.headline.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)))),
    overview.headline.length > 0 && quiet("Brackets and bands are 95% intervals over problems."),
    note("failed", overview.failed),
    note("sampling", overview.sampling),
    overview.learning.length > 0 && section("learning", "Learning",
      quiet("Click a point to open its step. This page has no episodes for a hollow one."),
      plots(overview.learning)),
    overview.failures.length > 0 && section("failures", "Failures",
      quiet("Click a point to list the episodes that were lost in that way."),
      plots(overview.failures)),
    tables.length > 0 && section("maps", "Maps",
      note(null, overview.board_note),
      plots(overview.maps),
      !overview.board_note && quiet(
        "Short episodes have the easiest maps and are mostly wins, so success against map quality " +
        "does not show cause. The numbers in that chart count episodes."),
      tables),
  ]);
  holding($("keys"), [pairs(overview.settings)]);
  $("settings").hidden = !overview.settings.length;
  holding($("sections"), [...document.querySelectorAll("section:not([hidden])")].map((part) =>
    link(part.querySelector("h2").textContent, () => part.scrollIntoView())));
}
