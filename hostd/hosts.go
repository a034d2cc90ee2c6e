package main

import (
	"cmp"
	"context"
	"math"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/hostd/table"
)

type hostsCommand struct{ formatFlags }

func (c *hostsCommand) Run(s *session) error {
	return ask(s, control.Hosts, control.Nothing{}, c.formatFlags)
}

func (d *daemon) hosts(ctx context.Context, _ control.Nothing, r *control.Reply) error {
	t := r.Table("name", "online", "role", "tags", "version", "address", "relay", "zone", "rtt", "load",
		"bytes_in", "bytes_out", "last_seen", "trouble")
	peers, refusals := d.host.Node().Probe(ctx), d.host.LinkProblems()
	for _, p := range peers {
		rtt := table.Null
		if p.RTT > 0 {
			rtt = table.Duration(p.RTT)
		}
		err := t.Row(table.Text(p.Name), table.Bool(p.Online), table.Text(role(p.Admin)), table.List(p.Tags), optional(p.Version),
			optional(p.Address), optional(p.Relay), optional(p.Zone), rtt, table.Float(math.Round(p.Load*100)/100),
			table.Size(int64(p.BytesIn)), table.Size(int64(p.BytesOut)), table.Time(p.LastSeen), optional(cmp.Or(p.Trouble, refusals[p.Name])))
		if err != nil {
			return err
		}
	}
	return t.Close()
}

// online says of each host whether this one believes it to be online. It asks nobody.
func (d *daemon) online() map[string]bool {
	online := map[string]bool{}
	for _, peer := range d.host.Node().Peers() {
		online[peer.Name] = peer.Online
	}
	return online
}

func role(admin bool) string {
	if admin {
		return "admin"
	}
	return "member"
}

// optional is text, or Null in place of the empty string.
func optional(text string) table.Cell {
	if text == "" {
		return table.Null
	}
	return table.Text(text)
}
