package main

import (
	"os"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/transport"
)

type joinCommand struct {
	Name      string        `arg:"" help:"This host's name, such as shop-1."`
	Token     string        `arg:"" help:"What hostd invite printed, or - to read it from standard input."`
	Listen    string        `help:"The UDP address to listen on. Without it the host only dials out." placeholder:"ADDR"`
	Advertise string        `help:"The address that others dial, if it is not the one listened on." placeholder:"ADDR"`
	Wait      time.Duration `help:"Keep trying this long if the inviting host does not answer." placeholder:"D"`
	Metered   bool          `help:"Spare the link: fewer heartbeats and no broadcasts."`
	databaseFlags
}

// maxName is longer than any host's name, and shorter than any token.
const maxName = 100

func (c *joinCommand) Run(s *session) error {
	if len(c.Name) > maxName && len(c.Token) <= maxName {
		return usagef("the name comes before the token: hostd join NAME TOKEN")
	}
	if c.Token == "-" {
		token, err := s.readInput()
		if err != nil {
			return err
		}
		c.Token = string(token)
	}
	database, err := c.checked(s)
	if err != nil {
		return err
	}
	network := transport.Config{Listen: c.Listen, Advertise: c.Advertise, Metered: c.Metered}
	if network, err = transport.Join(s.ctx, s.dir, c.Name, strings.TrimSpace(c.Token), network, c.Wait); err != nil {
		return err
	}
	if _, err := os.Stat(configPath(s.dir)); err == nil {
		s.notef("%s has joined. Its settings are kept as they were; change them in %s.", c.Name, configPath(s.dir))
		return nil
	}
	if err := writeConfig(s.dir, network, database); err != nil {
		return err
	}
	s.notef("Joined as %s, in %s.\nNext: %s", c.Name, s.dir, s.commandLine("serve"))
	return nil
}
