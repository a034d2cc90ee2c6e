import { count } from "./dom.js";
import * as tables from "./tables.js";
import { queries, queryKey, timeline } from "./timeline.js";
import { zones } from "./zones.js";

const REFRESH_MS = 2000;

const element = (id) => document.getElementById(id);
const filter = element("filter"), fleet = element("fleet");

// What the viewer chose is kept in the address, so that it can be shared.
const choices = new URLSearchParams(location.hash.slice(1));
filter.value = choices.get("hosts") ?? "";
fleet.checked = choices.has("fleet");

let state, chosenQuery;

function choose(name, value) {
  if (value) choices.set(name, value);
  else choices.delete(name);
  history.replaceState(null, "", `#${choices}`);
  if (state) draw();
}

filter.oninput = () => choose("hosts", filter.value);
fleet.onchange = () => choose("fleet", fleet.checked && "1");

function selectHost(name) {
  filter.value = filter.value === name ? "" : name;
  filter.oninput();
}

// A host's whole name picks it and its clients; anything else is a search.
function hostFilter() {
  const wanted = filter.value.trim().toLowerCase();
  if (state.Hosts.some((host) => host.Name.toLowerCase() === wanted)) {
    return (host) => [host.Name, host.Relay].some((name) => name.toLowerCase() === wanted);
  }
  return (host) => [host.Name, host.Online ? "online" : "offline", ...host.Tags ?? []].some((word) => word.toLowerCase().includes(wanted));
}

// A part that is unchanged is left alone, and so is one whose text is being selected.
function show(id, content) {
  const part = element(id), fresh = part.cloneNode();
  fresh.append(...[content].flat(Infinity).filter(Boolean));
  const selection = getSelection();
  if (fresh.isEqualNode(part) || (!selection.isCollapsed && part.contains(selection.anchorNode))) return;
  const focused = [...part.children].indexOf(document.activeElement);
  part.replaceChildren(...fresh.childNodes);
  part.children[focused]?.focus({ preventScroll: true });
}

function draw() {
  const matches = hostFilter();
  const online = state.Hosts.filter((host) => host.Online).length;
  // A chosen query stays on the timeline after newer ones have pushed it off the list.
  const key = choices.get("query");
  chosenQuery = [...state.Queries ?? [], chosenQuery].find((query) => query && queryKey(query) === key) ?? state.Queries?.[0];

  document.title = `${state.Name} · Sojourn`;
  show("name", state.Name);
  show("summary", `${online} of ${count(state.Hosts.length, "host")} online · ${count(state.AgentCount, "agent")} · ${count(state.Views?.length ?? 0, "view")}`);
  show("zones", zones(state, matches, selectHost));
  show("hosts", tables.hosts(state, matches));
  show("agents", tables.agents(state));
  show("queries", queries(state, chosenQuery, (chosen) => choose("query", chosen === choices.get("query") ? "" : chosen)));
  show("timeline", timeline(state, chosenQuery));
  show("views", tables.views(state));
  show("hot", tables.hot(state));
}

function warn(text) {
  element("alert").textContent = text;
  element("alert").hidden = !text;
}

async function load() {
  try {
    // fetch refuses an address with a password in it, which the page's own may have.
    const address = new URL(fleet.checked ? "state?fleet" : "state", location.origin + location.pathname);
    const response = await fetch(address, { signal: AbortSignal.timeout(15000) });
    if (!response.ok) throw new Error(response.statusText);
    state = await response.json();
  } catch (error) {
    warn(`The host does not answer (${error.message}).${state ? ` This is how things stood at ${new Date(state.Now).toLocaleTimeString()}.` : ""}`);
    return;
  }
  warn(state.Trouble && `${state.Name}: ${state.Trouble}`);
  draw();
}

for (;;) {
  if (!document.hidden || !state) await load();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
