package runtime

import (
	"context"
	"slices"

	"github.com/sojourn-agents/sojourn/runtime/internal/core"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/vm"
)

func (h *Host) registerHosts() {
	h.Register("host.list", hostList)
	h.Register("host.holding", hostHolding)
}

func hostList(s *Step, c *vm.Call) error {
	options, err := core.OptionsAt(c, 1, "tag")
	if err != nil {
		return err
	}
	tag := options.Field("tag")
	peers := s.host.node.Peers()
	list := vm.NewTable(len(peers), 0)
	for _, peer := range peers {
		if !tag.IsNil() && !slices.Contains(peer.Tags, tag.String()) {
			continue
		}
		entry := vm.NewTable(0, 5)
		entry.SetField("name", vm.String(peer.Name))
		entry.SetField("online", vm.Bool(peer.Online))
		entry.SetField("tags", stringList(peer.Tags))
		entry.SetField("rtt", vm.Number(peer.RTT.Seconds()))
		entry.SetField("load", vm.Number(peer.Load))
		list.Append(entry.Value())
	}
	c.Spend(100 * len(peers))
	return c.Return(list.Value())
}

func hostHolding(s *Step, c *vm.Call) error {
	table, err := c.String(1)
	if err != nil {
		return err
	}
	var holders []string
	err = s.Block(func(ctx context.Context) (err error) {
		holders, err = s.host.node.Holders(ctx, sitedb.FoldName(table))
		return err
	})
	if err != nil {
		return err
	}
	return c.Return(stringList(holders))
}

func stringList(texts []string) vm.Value {
	list := vm.NewTable(len(texts), 0)
	for _, text := range texts {
		list.Append(vm.String(text))
	}
	return list.Value()
}
