package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/agents"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/scripts"
	"github.com/sojourn-agents/sojourn/transport"
)

const demoFounder = "hq"

var demoShops = []string{"shop-1", "shop-2", "shop-3"}

// A demoFleet is four hosts in this process, linked over loopback as any hosts would be.
type demoFleet struct {
	root    string
	daemons map[string]*daemon
}

// startDemoFleet returns a fleet to close, even with an error.
func startDemoFleet(ctx context.Context) (f *demoFleet, err error) {
	f = &demoFleet{daemons: map[string]*daemon{}}
	if f.root, err = os.MkdirTemp("", "sojourn-demo"); err != nil {
		return f, err
	}
	if err := os.CopyFS(f.dir("scripts"), scripts.Files); err != nil {
		return f, err
	}
	for _, name := range append([]string{demoFounder}, demoShops...) {
		if err := f.add(ctx, name); err != nil {
			return f, err
		}
	}
	tables := f.daemons[demoFounder].agents.Catalog
	return f, errors.Join(tables.Split(ctx, []string{"orders", "recalls"}, agents.SplitOptions{On: "tag:shop"}),
		tables.Split(ctx, []string{"transfers"}, agents.SplitOptions{}), tables.Copied(ctx, []string{"products"}, demoFounder))
}

func (f *demoFleet) dir(name string) string { return filepath.Join(f.root, name) }

func (f *demoFleet) add(ctx context.Context, name string) error {
	network, err := f.enrol(ctx, name)
	if err != nil {
		return err
	}
	if err := writeConfig(f.dir(name), network, sitedb.Config{}); err != nil {
		return err
	}
	if err := f.start(name); err != nil {
		return err
	}
	if err := f.fill(ctx, name, "demo/every_host.sql"); err != nil || name == demoFounder {
		return err
	}
	return f.fill(ctx, name, "demo/shop.sql")
}

func (f *demoFleet) enrol(ctx context.Context, name string) (transport.Config, error) {
	network := transport.Config{Listen: "127.0.0.1:0"}
	if name == demoFounder {
		return transport.Init(f.dir(name), name, network)
	}
	token, err := f.daemons[demoFounder].host.Node().Invite(transport.Invitation{Tags: []string{"shop"}})
	if err != nil {
		return network, err
	}
	return transport.Join(ctx, f.dir(name), name, token, network, 0)
}

func (f *demoFleet) fill(ctx context.Context, name, file string) error {
	sql, err := scripts.Files.ReadFile(file)
	if err != nil {
		return err
	}
	script := strings.ReplaceAll(string(sql), ":host", sitedb.QuoteText(name))
	_, err = f.daemons[name].host.Site().Exec(ctx, script, func(*sitedb.Rows) error { return nil })
	return err
}

func (f *demoFleet) start(name string) error {
	d, err := openQuietly(f.dir(name))
	if err == nil {
		f.daemons[name] = d
	}
	return err
}

func (f *demoFleet) stop(name string) error {
	d := f.daemons[name]
	delete(f.daemons, name)
	if d == nil {
		return nil
	}
	return d.close()
}

func (f *demoFleet) close() (err error) {
	for _, name := range slices.Concat(demoShops, []string{demoFounder}) {
		err = errors.Join(err, f.stop(name))
	}
	return errors.Join(err, os.RemoveAll(f.root))
}
