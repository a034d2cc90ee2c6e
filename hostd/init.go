package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport"
)

type initCommand struct {
	Name      string `arg:"" help:"This host's name, such as hq."`
	Listen    string `help:"The UDP address to listen on, such as :7400. Default: loopback only." placeholder:"ADDR"`
	Advertise string `help:"The address that others dial, if it is not the one listened on." placeholder:"ADDR"`
	databaseFlags
}

func (c *initCommand) Run(s *session) error {
	if self, err := transport.Identify(s.dir); err == nil {
		return fmt.Errorf("%s is already the host %s. Give another --dir, or start it with: %s", s.dir, self.Name, s.commandLine("serve"))
	}
	database, err := c.checked(s)
	if err != nil {
		return err
	}
	network, err := transport.Init(s.dir, c.Name, transport.Config{Listen: c.Listen, Advertise: c.Advertise})
	if err != nil {
		return err
	}
	if err := writeConfig(s.dir, network, database); err != nil {
		return err
	}
	s.notef("Founded a fleet. Its first host is %s, in %s, at %s.", c.Name, s.dir, cmp.Or(network.Advertise, network.Listen))
	if c.Listen == "" {
		s.notef("Only this machine can reach that address; network.listen in hostd.toml changes it.")
	}
	s.notef("Next: %s", s.commandLine("serve"))
	return nil
}

// databaseFlags say which database a new host serves, and what may be done to it.
type databaseFlags struct {
	Database     string   `group:"Database" help:"Serve this SQLite file or postgres:// URL in place of the embedded database." placeholder:"PATH|URL"`
	Writable     []string `group:"Database" help:"Tables of that database that agents may write." placeholder:"TABLE"`
	Expose       []string `group:"Database" help:"Hide all tables but these." placeholder:"TABLE"`
	Triggers     bool     `group:"Database" help:"Let views install capture triggers in that database."`
	MembersWrite bool     `group:"Database" help:"Let members write the writable tables, as admins may."`
}

// checked tries the database before enrolment, so that a typing error does not use up a token.
func (f databaseFlags) checked(s *session) (c sitedb.Config, err error) {
	c = sitedb.Config{Writable: f.Writable, Expose: f.Expose, Triggers: f.Triggers, MembersWrite: f.MembersWrite}
	if c.Source, err = absoluteSource(f.Database); err != nil {
		return c, err
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil || c.Source == "" {
		return c, err
	}
	db, err := sitedb.Open(s.dir, c)
	if err != nil {
		return c, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	err = db.Check(s.ctx)
	if errors.Is(err, sitedb.ErrLocked) {
		s.notef("The database cannot be checked now (%v); hostd serve will keep trying it.", err)
		return c, nil
	} else if err != nil {
		return c, err
	}
	return c, f.noteAbsentTables(s, db)
}

// noteAbsentTables is no error, since the site's application may have yet to make them.
func (f databaseFlags) noteAbsentTables(s *session, db *sitedb.DB) error {
	schema, err := db.Schema(s.ctx)
	if err != nil {
		return err
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(f.Expose, f.Writable)))) {
		if name != "*" && schema.Table(name) == nil {
			s.notef("The database serves no table %q yet. If that is a mistake, correct [database] in hostd.toml.", name)
		}
	}
	return nil
}

// absoluteSource anchors a database's path, since the daemon runs in another directory. URLs pass as they are.
func absoluteSource(source string) (string, error) {
	if source == "" || strings.Contains(source, "://") {
		return source, nil
	}
	return filepath.Abs(source)
}
