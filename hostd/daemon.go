package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/sojourn-agents/sojourn/agents"
	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/runtime"
)

// A daemon is a host with the built-in agents, answering on its control socket.
type daemon struct {
	host    *runtime.Host
	agents  *agents.Agents
	started time.Time
	quit    context.CancelFunc // stops taking commands
	stopped chan struct{}      // closed once the last command has ended
}

func (d *daemon) routes(s *control.Server) {
	control.Health.Handle(s, d.health)
	control.Invite.Handle(s, d.invite)
	control.Hosts.Handle(s, d.hosts)
	control.Tag.Handle(s, d.tag)
	control.Attach.Handle(s, d.attach)
	control.Revoke.Handle(s, d.revoke)
	control.Leave.Handle(s, d.leave)
	control.Drain.Handle(s, d.drain)
	control.Backup.Handle(s, d.backup)
	control.Recover.Handle(s, d.recover)

	control.Launch.Handle(s, d.launch)
	control.Follow.Handle(s, d.follow)
	control.Collect.Handle(s, d.collect)
	control.Ps.Handle(s, d.ps)
	control.Inspect.Handle(s, d.inspect)
	control.Order.Handle(s, d.order)
	control.Console.Handle(s, d.console)
	control.Names.Handle(s, d.names)

	control.Import.Handle(s, d.importFile)
	control.Exec.Handle(s, d.exec)
	control.ExecOn.Handle(s, d.execOn)
	control.Tables.Handle(s, d.tables)
	control.Split.Handle(s, d.split)
	control.Copied.Handle(s, d.copied)
	control.Query.Handle(s, d.query)
	control.SiteProgress.Handle(s, d.progress)
	control.Hot.Handle(s, d.hot)
	d.viewRoutes(s)
}

// openDaemon serves the host in dir.
func openDaemon(dir string, c config, log *slog.Logger) (*daemon, error) {
	c.Logger = log
	builtIn := agents.New(c.agentsConfig)
	host, err := runtime.Open(dir, c.runtimeConfig, builtIn)
	if err != nil {
		return nil, err
	}
	return startDaemon(host, builtIn)
}

// openQuietly serves the host in dir for another command than serve, so without a log.
func openQuietly(dir string) (*daemon, error) {
	c, err := readConfig(dir)
	if err != nil {
		return nil, err
	}
	return openDaemon(dir, c, slog.New(slog.DiscardHandler))
}

// openLocal serves a throwaway host.
func openLocal() (*daemon, error) {
	builtIn := agents.New(agents.Config{})
	host, err := runtime.OpenLocal(builtIn)
	if err != nil {
		return nil, err
	}
	return startDaemon(host, builtIn)
}

func startDaemon(host *runtime.Host, builtIn *agents.Agents) (*daemon, error) {
	server, err := control.Listen(host.Dir(), host.Log())
	if err != nil {
		return nil, errors.Join(err, host.Close())
	}
	ctx, quit := context.WithCancel(context.Background())
	d := &daemon{host: host, agents: builtIn, started: time.Now(), quit: quit, stopped: make(chan struct{})}
	d.routes(server)
	d.dismissConsoles()
	go func() {
		server.Serve(ctx)
		close(d.stopped)
	}()
	return d, nil
}

// close ends the commands in progress, then the host.
func (d *daemon) close() error {
	d.quit()
	<-d.stopped
	return d.host.Close()
}

// await runs work, and meanwhile keeps telling the user what describe says is holding it up.
func await(r *control.Reply, describe func() string, work func() error) error {
	return meanwhile(func() { r.Progress(control.Progress{Label: describe()}) }, work)
}

// meanwhile runs work, and calls check each second until that ends.
func meanwhile(check func(), work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	for tick := time.Tick(time.Second); ; {
		select {
		case err := <-done:
			return err
		case <-tick:
			check()
		}
	}
}
