import { bytes, count, duration, empty, fromNanoseconds, html, moment, muted, table } from "./dom.js";

const since = (state, time) => duration(moment(state.Now) - moment(time));

// Offline hosts come first: they are what one looks for.
export function hosts(state, matches) {
  const shown = state.Hosts.filter(matches).sort((a, b) => a.Online - b.Online || a.Name.localeCompare(b.Name, "en", { numeric: true }));
  if (shown.length === 0) return empty("No host matches.");
  return table({ host: "", state: "", "zone or relay": "", "round trip": "number", "in / out": "number" }, shown.map((host) => [
    [host.Name, host.Admin && html("span", { class: "badge" }, "admin"), (host.Tags ?? []).map((tag) => html("span", { class: "badge" }, tag))],
    host.Online ? "online" : html("span", { class: "problem", title: host.Trouble }, moment(host.LastSeen) ? `offline ${since(state, host.LastSeen)}` : "offline"),
    host.Box ? html("code", {}, host.Zone) : host.Relay && [muted("via "), host.Relay],
    host.RTT > 0 && duration(fromNanoseconds(host.RTT)),
    host.BytesIn + host.BytesOut > 0 && `${bytes(host.BytesIn)} / ${bytes(host.BytesOut)}`,
  ]));
}

export function agents(state) {
  const listed = state.Agents ?? [];
  return [
    listed.length === 0 ? empty("None.") : table({ agent: "", name: "", state: "fill", for: "number", hops: "number", itinerary: "" }, listed.map((agent) => [
      html("code", {}, agent.ID),
      agent.Label,
      [agent.State, agent.Why && muted(` ${agent.Why}`)],
      moment(agent.Since) && since(state, agent.Since),
      agent.Hops,
      itinerary(agent),
    ])),
    state.AgentCount > listed.length && empty(`And ${count(state.AgentCount - listed.length, "more agent")}: see hostd ps.`),
    state.Unreachable?.length > 0 && empty(`No answer from ${some(state.Unreachable)}.`),
  ];
}

const NAMES_SHOWN = 12;

const some = (names) => names.slice(0, NAMES_SHOWN).join(", ") + (names.length > NAMES_SHOWN ? ` and ${names.length - NAMES_SHOWN} more` : "");

function itinerary(agent) {
  const behind = [...agent.Itinerary ?? []];
  if (behind.at(-1) === agent.Host) behind.pop();
  return [muted(agent.Hops > behind.length && "… → ", behind.map((host) => `${host} → `)), html("strong", {}, agent.Host)];
}

const SOURCES_SHOWN = 5;

export function views(state) {
  if (!state.Views?.length) return empty("This host keeps no view.");
  return table({ view: "", state: "", lag: "number", sources: "fill" }, state.Views.map((view) => {
    const sources = view.Sources ?? [];
    const late = sources.filter((source) => source.State !== "fresh").sort((a, b) => b.Lag - a.Lag);
    return [
      html("span", { title: view.SQL }, view.Name),
      html("span", { class: `badge ${{ fresh: "good", broken: "bad" }[view.State] ?? "warn"}` }, view.State),
      late[0]?.Lag > 0 ? duration(fromNanoseconds(late[0].Lag)) : "0",
      [
        html("div", {}, `${sources.length - late.length} of ${sources.length} fresh`, !view.Incremental && muted(` · recomputed: ${view.Why}`)),
        view.Problem && html("div", { class: "problem" }, view.Problem),
        late.slice(0, SOURCES_SHOWN).map((source) => html("div", {}, source.Host,
          muted(` ${source.State}, ${duration(fromNanoseconds(source.Lag))}`, source.Behind > 0 && `, ${count(source.Behind, "version")}`))),
        late.length > SOURCES_SHOWN && muted(`and ${late.length - SOURCES_SHOWN} more`),
      ],
    ];
  }));
}

export function hot(state) {
  if (!state.Hot?.length) return empty("No query is frequent.");
  return table({ frequency: "number", hits: "number", query: "fill" },
    state.Hot.map((row) => [row.Frequency.toFixed(1), row.Hits, html("code", {}, row.Text)]));
}
