package sitedb

import (
	"net/url"
	"slices"
	"strings"
)

// Config says which database a host serves, and what the fleet may do with it.
type Config struct {
	// Source is the path of a SQLite file or a postgres:// URL. If it is empty,
	// the host serves EmbeddedFile, in which every table is writable by default.
	Source string `toml:"source"`
	// Writable lists the tables that agents may write. "*" allows every table,
	// and changes to the schema.
	Writable []string `toml:"writable"`
	// Expose, unless it is empty, hides all other tables.
	Expose []string `toml:"expose"`
	// Triggers lets views install capture triggers.
	Triggers bool `toml:"triggers"`
	// MembersWrite opens the writable tables to members as well as admins.
	MembersWrite bool `toml:"members_write"`
}

// String names the database without its password.
func (c Config) String() string {
	switch {
	case c.Source == "":
		return EmbeddedFile
	case isPath(c.Source):
		return c.Source
	case !isPostgresURL(c.Source):
		return "an unknown kind of database"
	}
	// An unescaped password can end up in any part of a URL that still parses.
	u, err := url.Parse(c.Source)
	if err != nil || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return "postgres://…"
	}
	if u.User != nil {
		u.User = url.User(u.User.Username())
	}
	u.RawQuery, u.Fragment = "", ""
	return u.String()
}

func isPath(source string) bool {
	return !strings.Contains(source, "://") && !strings.Contains(source, "password=")
}

func isPostgresURL(source string) bool {
	return strings.HasPrefix(source, "postgres://") || strings.HasPrefix(source, "postgresql://")
}

// ownPrefix starts the name of everything that Sojourn keeps in a site's database.
const ownPrefix = "_sojourn_"

func isOwn(name string) bool { return strings.HasPrefix(FoldName(name), ownPrefix) }

func (c Config) exposes(table string) bool {
	return !isOwn(table) && (len(c.Expose) == 0 || listed(c.Expose, table))
}

func (c Config) allWritable() bool { return c.Source == "" || slices.Contains(c.Writable, "*") }

// appliedTo returns the settings as they bind an actor. A list of writable tables
// holds agents to it even in the embedded database, which its own user must be able to fill.
func (c Config) appliedTo(a actor) Config {
	if c.Source == "" && a == agent && len(c.Writable) > 0 {
		c.Source = EmbeddedFile
	}
	return c
}

func (c Config) mayWrite(table string) bool { return c.allWritable() || listed(c.Writable, table) }

func (c Config) readOnly() bool { return !c.allWritable() && len(c.Writable) == 0 }

func (c Config) unrestricted() bool { return c.allWritable() && len(c.Expose) == 0 }

func listed(names []string, name string) bool {
	name = FoldName(name)
	return slices.ContainsFunc(names, func(n string) bool { return FoldName(n) == name })
}
