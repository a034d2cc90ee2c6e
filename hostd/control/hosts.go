package control

import "time"

// Nothing is the request of a command that takes no arguments.
type Nothing struct{}

// HostHealth describes a serving daemon.
type HostHealth struct {
	Name, Version, Address, Relay, Trouble string
	Admin                                  bool
	PID, Agents                            int
	Uptime                                 time.Duration
}

// Health answers as soon as the daemon serves.
const Health Feed[Nothing, HostHealth] = "health"

// InviteRequest is hostd invite.
type InviteRequest struct {
	Admin   bool          `help:"The new host is an admin."`
	Tags    []string      `name:"tag" help:"Give the new host this tag." placeholder:"TAG"`
	Uses    int           `help:"How many hosts may join with the token." default:"1" placeholder:"N"`
	Expires time.Duration `help:"How long the token lasts. Default: 24h." default:"24h" placeholder:"D"`
	Replace string        `help:"The new host takes over this name and its tags; the old one is revoked." placeholder:"NAME"`
}

// HostRequest names another host.
type HostRequest struct {
	Host string `arg:"" help:"The host's name."`
}

// TagRequest is hostd tag.
type TagRequest struct {
	HostRequest
	Tags   []string `arg:"" name:"tag" help:"Its new tags."`
	Remove bool     `help:"Take these tags away instead."`
}

// LeaveRequest is hostd leave.
type LeaveRequest struct {
	Timeout time.Duration `help:"How long agents have to go elsewhere. Default: 10s." default:"10s" placeholder:"D"`
	Force   bool          `help:"Leave even if agents remain, which loses them."`
}

// DrainRequest is hostd drain.
type DrainRequest struct {
	Cancel bool `help:"Take agents again, and wake those that the drain suspended."`
}

// The commands on hosts.
const (
	Invite  Command[InviteRequest] = "invite"
	Hosts   Command[Nothing]       = "hosts"
	Tag     Command[TagRequest]    = "tag"
	Attach  Command[HostRequest]   = "attach"
	Revoke  Command[HostRequest]   = "revoke"
	Leave   Command[LeaveRequest]  = "leave"
	Drain   Command[DrainRequest]  = "drain"
	Backup  Command[Nothing]       = "backup"
	Recover Command[Nothing]       = "recover"
)

// A NameKind is a kind of name that can be completed.
type NameKind uint8

// The kinds of names.
const (
	HostNames NameKind = iota
	AgentNames
	SQLNames // tables and columns
	LuaNames
)

// Names lists the names of one kind, for completion.
const Names Feed[NameKind, []string] = "names"
