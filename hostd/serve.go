package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"

	"github.com/sojourn-agents/sojourn/hostd/internal/web"
	"github.com/sojourn-agents/sojourn/transport"
)

type serveCommand struct {
	HTTP      string      `name:"http" help:"Serve a status page and Prometheus /metrics at this port of loopback, or at HOST:PORT with a token." placeholder:"ADDR"`
	LogLevel  *slog.Level `help:"debug, info, warn or error, in place of log.level." placeholder:"LEVEL"`
	LogFormat string      `help:"text or json, in place of log.format." enum:",text,json" default:"" placeholder:"FORMAT"`
}

func (c *serveCommand) Run(s *session) (err error) {
	conf, err := readConfig(s.dir)
	if err != nil {
		return err
	}
	conf.Log = logConfig{*cmp.Or(c.LogLevel, &conf.Log.Level), cmp.Or(c.LogFormat, conf.Log.Format)}
	log, err := conf.Log.logger(s.stderr)
	if err != nil {
		return err
	}
	// The address comes first, so that a host that cannot have it never says that it serves.
	var page *web.Server
	if c.HTTP != "" {
		if page, err = web.Listen(c.HTTP, s.dir); err != nil {
			return fmt.Errorf("--http %s: %w", c.HTTP, err)
		}
		defer page.Close()
		log.Info("status page", "url", page.URL, "token", cmp.Or(page.TokenFile, "none"))
	}
	d, err := openDaemon(s.dir, conf, log)
	if err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, d.close()); err == nil {
			log.Info("stopped")
		}
	}()

	if page != nil {
		defer page.Serve(d.host, d.agents)()
	}

	self := d.host.Node().Self()
	log.Info("serving", "host", self.Name, "address", cmp.Or(self.Address, "none"), "dir", s.dir, "version", transport.Version)
	tellSystemd("READY=1")
	defer tellSystemd("STOPPING=1")
	select {
	case <-s.ctx.Done():
	case <-d.stopped: // by hostd leave
	case failure := <-d.host.Failed():
		return fmt.Errorf("stopping, so that nothing is lost: %w", failure)
	}
	return nil
}

// tellSystemd speaks sd_notify, so that systemctl start returns once the host serves.
func tellSystemd(state string) {
	socket := os.Getenv("NOTIFY_SOCKET")
	if socket == "" {
		return
	}
	if conn, err := net.Dial("unixgram", socket); err == nil {
		_, _ = conn.Write([]byte(state))
		_ = conn.Close()
	}
}
