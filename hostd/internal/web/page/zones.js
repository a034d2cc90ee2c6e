import { classes, svg } from "./dom.js";

const WIDTH = 640, HEIGHT = 480, MARGIN = 4;

// The CAN: a box for each listening host, white or grey, holding a dot for
// each dial-out host that is attached to it.
export function zones(state, matches, select) {
  const clients = Map.groupBy(state.Hosts.filter((host) => !host.Box), (host) => host.Relay || host.Home);
  const describe = (host, kind) => ({
    class: classes(`${kind}-${host.Online ? "online" : "offline"}`, !matches(host) && "dim", host.Name === state.Name && "self"),
    onclick: () => select(host.Name),
  });
  const tip = (host) => svg("title", {}, `${host.Name}, ${host.Online ? "online" : "offline"}${host.Box ? `, zone ${host.Zone}` : ""}`);

  return svg("svg", { viewBox: `-1 -1 ${WIDTH + 2} ${HEIGHT + 2}`, role: "img", "aria-label": "The zones of the listening hosts" },
    state.Hosts.filter((host) => host.Box).map((host) => {
      const box = { x: host.Box.X * WIDTH, y: host.Box.Y * HEIGHT, width: host.Box.Width * WIDTH, height: host.Box.Height * HEIGHT };
      const size = Math.min(14, box.height / 2.5, Math.max(8, fitting(host.Name, box.width - MARGIN)));
      const attached = clients.get(host.Name) ?? [];
      const room = { x: box.x + MARGIN, y: box.y + size + MARGIN, width: box.width - 2 * MARGIN, height: box.height - size - 1.5 * MARGIN };
      const places = grid(attached, room);
      return [
        svg("g", describe(host, "zone"), tip(host), svg("rect", box),
          size >= 6 && svg("text", { x: box.x + MARGIN / 2 + size / 7, y: box.y + size + 1, "font-size": size },
            shorten(host.Name, box.width - MARGIN, size),
            box.width > (host.Name.length + host.Zone.length + 3) * size * ADVANCE && svg("tspan", { class: "address", dx: 6 }, host.Zone))),
        attached.map((client, i) => svg("g", describe(client, "client"), tip(client),
          svg("circle", { cx: places[i].x, cy: places[i].y, r: places[i].radius }),
          places[i].named && svg("text", { x: places[i].x + 9, y: places[i].y + 4, "font-size": 11 }, client.Name))),
      ];
    }));
}

const ADVANCE = 0.57; // of an average letter, in ems

const fitting = (text, width) => width / (text.length * ADVANCE);

// Names in a fleet tend to differ at their ends.
function shorten(text, width, size) {
  const letters = Math.floor(width / (size * ADVANCE) + 0.01);
  return text.length <= letters ? text : `…${text.slice(text.length - letters + 1)}`;
}

// grid places the hosts in the room: with their names if those fit, else as dots that shrink until they do.
function grid(hosts, room) {
  const fits = (cell) => Math.floor(room.width / cell.width) * Math.floor(room.height / cell.height) >= hosts.length;
  let cell = { width: 24 + 11 * ADVANCE * Math.max(...hosts.map((host) => host.Name.length)), height: 19, named: true };
  for (let side = 16; !fits(cell) && side > 1; side *= 0.9) cell = { width: side, height: side };
  const columns = Math.max(1, Math.floor(room.width / cell.width));
  return hosts.map((_, i) => ({
    x: room.x + (i % columns) * cell.width + cell.height / 2,
    y: room.y + (Math.floor(i / columns) + 0.5) * cell.height,
    radius: Math.min(5, cell.height * 0.36),
    named: cell.named,
  }));
}
