import { bytes, count, duration, empty, html, moment, muted } from "./dom.js";

export const queryKey = (query) => query.Start;

export function queries(state, chosen, choose) {
  if (!state.Queries?.length) return empty("None yet.");
  return state.Queries.map((query) => {
    const takeovers = query.Takeovers?.length ?? 0;
    const took = (moment(query.End) ?? moment(state.Now)) - moment(query.Start);
    return html("button", { class: "query", "aria-pressed": query === chosen, onclick: () => choose(queryKey(query)) },
      html("code", {}, query.SQL),
      muted(`${duration(moment(state.Now) - moment(query.Start))} ago · ${moment(query.End) ? "took" : "running for"} ${duration(took)}`),
      takeovers > 0 && html("span", { class: "badge warn" }, count(takeovers, "takeover")),
      query.Error && html("span", { class: "badge bad" }, "failed"));
  });
}

// A lane for each task, those that needed relief first, then the slowest.
export function timeline(state, query) {
  if (!query) return [];
  const start = moment(query.Start), end = moment(query.End) ?? moment(state.Now);
  const share = (time) => 100 * Math.min(1, Math.max(0, (time - start) / (end - start || 1)));
  const bar = (kind, from, to, title) =>
    html("span", { class: `bar ${kind}`, title, style: { left: `${share(from)}%`, width: `${share(to) - share(from)}%` } });

  const lanes = (query.Tasks ?? []).map((task, number) => {
    const from = moment(task.Start) ?? start, to = moment(task.End) ?? end;
    const takeovers = (query.Takeovers ?? []).filter((t) => t.Task === number);
    return { task, from, to, takeovers };
  }).sort((a, b) => b.takeovers.length - a.takeovers.length || a.task.Round - b.task.Round || b.to - a.to);

  return [
    html("pre", {}, query.SQL),
    query.Error && html("p", { class: "problem" }, query.Error),
    html("ul", { class: "takeovers" }, (query.Takeovers ?? []).map((t) => html("li", {},
      `At ${duration(moment(t.Time) - start)}, `, html("code", {}, t.Helper), ` took over at ${t.To} from `,
      html("code", {}, t.Blocked), `, blocked on ${t.From}: ${t.Why}`))),
    lanes.length === 0 ? empty("No site was given a task.") : html("div", { class: "lanes" },
      html("span"),
      html("span", { class: "axis" }, [0, 0.25, 0.5, 0.75, 1].map((part) => html("span", {}, part ? duration(part * (end - start)) : "0"))),
      html("span"),
      lanes.map(({ task, from, to, takeovers }) => {
        const relieved = takeovers.length ? moment(takeovers.at(-1).Time) : from;
        return [
          html("span", { class: "site" }, task.Site, lanes.some((lane) => lane.task.Round !== task.Round) && muted(` round ${task.Round}`)),
          html("span", { class: "track" },
            takeovers.length > 0 && bar("blocked", from, relieved, takeovers[0].Blocked),
            bar(kindOf(task, takeovers), relieved, to, `${task.Agent} ${duration(to - relieved)}`)),
          html("span", { class: "outcome muted", title: task.Note }, outcomeOf(task)),
        ];
      })),
  ];
}

function kindOf(task, takeovers) {
  if (task.Cached) return "cached";
  if (task.State !== "done" && task.Note) return "blocked";
  return takeovers.length > 0 ? "relief" : "task";
}

function outcomeOf(task) {
  if (task.State !== "done") return task.Note || task.State;
  return task.Cached ? "cached" : task.Note || `${count(task.Rows, "row")}, ${bytes(task.Bytes)}`;
}
