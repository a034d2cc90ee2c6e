package control

import "time"

// QueryRequest is hostd query.
type QueryRequest struct {
	SQL         string        `kong:"-"`
	Params      []string      `name:"param" sep:"none" help:"The value of the next ?: a number, NULL or text. Write '12' for text that looks like a number." placeholder:"VALUE"`
	Timeout     time.Duration `help:"Fail after this long without progress. Default: 30s, or 3s with --partial." placeholder:"D"`
	Partial     bool          `help:"Answer from the sites that can be used, name the others, and exit 3."`
	AcrossHosts bool          `help:"Match the rows of split tables wherever they are."`
	Each        bool          `help:"Run it at each site by itself, and print rows as the sites answer."`
	On          string        `help:"With --each: run it at these hosts." placeholder:"HOSTS"`
	Detach      bool          `short:"d" help:"Print an id for hostd wait, and wait for offline sites."`
	Explain     bool          `help:"Show the subqueries and their sites, and do not run them."`
	Analyze     bool          `help:"Run it, and show each task's rows, bytes, cache hits and takeovers."`
	MaxAge      time.Duration `help:"Accept a cached or broadcast answer this old, even offline." placeholder:"D"`
	NoCache     bool          `help:"Neither read nor fill the cache."`
	Plain       bool          `help:"Use no rewrites: fetch the tables, and run the query on them."`
}

// ExecOnRequest is hostd exec --on.
type ExecOnRequest struct {
	On, SQL, Key string
	Detach       bool
}

// SplitRequest is hostd tables split.
type SplitRequest struct {
	Names       []string `arg:"" name:"name" sep:"none" help:"The tables."`
	On          string   `help:"The holders; a tag:TAG takes in hosts tagged later. Default: those that have the table now." placeholder:"HOSTS"`
	AcrossHosts bool     `help:"Their ids are fleet-wide, so rows match wherever they are."`

	Types map[string]string `name:"type" mapsep:"none" help:"Read a column as TEXT, INTEGER, REAL or NUMERIC. Default: what suits most holders." placeholder:"COLUMN=TYPE"`
}

// CopiedRequest is hostd tables copied.
type CopiedRequest struct {
	Names   []string `arg:"" name:"name" sep:"none" help:"The tables."`
	Primary string   `help:"The host whose copy the others must match. Default: this one." placeholder:"HOST"`
}

// The commands on the fleet's tables.
const (
	Query        Command[QueryRequest]  = "query"
	ExecOn       Command[ExecOnRequest] = "exec on"
	SiteProgress Command[AgentRequest]  = "progress"
	Tables       Command[Nothing]       = "tables"
	Split        Command[SplitRequest]  = "tables split"
	Copied       Command[CopiedRequest] = "tables copied"
)
