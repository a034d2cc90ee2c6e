// Hostd is Sojourn's one binary: the daemon that runs at each site, and the commands that drive it.
//
// Each command has a file. Its Run method is the client's half; a method of daemon, reached through
// the control socket, is the other.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/vm"
)

type commands struct {
	Dir         string      `help:"The host's directory. Default: $$SOJOURN_DIR, else the user's data directory." placeholder:"DIR"`
	ShowVersion versionFlag `name:"version" help:"Print the version."`

	Demo    demoCommand    `cmd:"" group:"Hosts" help:"Watch a throwaway fleet at work, then try it yourself."`
	Init    initCommand    `cmd:"" group:"Hosts" help:"Found a fleet, with this directory as its first host."`
	Invite  inviteCommand  `cmd:"" group:"Hosts" help:"Print a token that lets a host join."`
	Join    joinCommand    `cmd:"" group:"Hosts" help:"Enrol this directory in a fleet."`
	Serve   serveCommand   `cmd:"" group:"Hosts" help:"Run the daemon in the foreground."`
	Status  statusCommand  `cmd:"" group:"Hosts" help:"Say whether the daemon is serving."`
	Hosts   hostsCommand   `cmd:"" group:"Hosts" help:"List the fleet's hosts."`
	Tag     tagCommand     `cmd:"" group:"Hosts" help:"Label a host."`
	Attach  attachCommand  `cmd:"" group:"Hosts" help:"Move this dial-out host to another listening host."`
	Revoke  revokeCommand  `cmd:"" group:"Hosts" help:"Remove a host from the fleet for good."`
	Leave   leaveCommand   `cmd:"" group:"Hosts" help:"Take this host out of the fleet in good order."`
	Drain   drainCommand   `cmd:"" group:"Hosts" help:"Stop taking agents, and raise help for those here."`
	Backup  backupCommand  `cmd:"" group:"Hosts" help:"Copy this host's state to a file while it serves."`
	Restore restoreCommand `cmd:"" group:"Hosts" help:"Put a backup in place of this directory's host."`
	Recover recoverCommand `cmd:"" group:"Hosts" help:"Rejoin the fleet after a restore or a rollback."`

	RunAgent runCommand     `cmd:"" name:"run" group:"Agents" help:"Launch an agent and follow it."`
	Wait     waitCommand    `cmd:"" group:"Agents" help:"Print an agent's output from the start, and wait for its end."`
	Ps       psCommand      `cmd:"" group:"Agents" help:"List agents."`
	Inspect  inspectCommand `cmd:"" group:"Agents" help:"Show an agent's stack, locals and itinerary."`
	Logs     logsCommand    `cmd:"" group:"Agents" help:"Print an agent's output so far."`
	Suspend  suspendCommand `cmd:"" group:"Agents" help:"Stop an agent where it is."`
	Resume   resumeCommand  `cmd:"" group:"Agents" help:"Wake a suspended agent, or answer its call for help."`
	Move     moveCommand    `cmd:"" group:"Agents" help:"Send an agent to another host."`
	Kill     killCommand    `cmd:"" group:"Agents" help:"End an agent and its descendants."`
	Send     sendCommand    `cmd:"" group:"Agents" help:"Mail a value to an agent."`
	Console  consoleCommand `cmd:"" group:"Agents" help:"Type Lua and SQL at a prompt that travels."`

	Import   importCommand   `cmd:"" group:"SQL" help:"Load CSV, TSV or JSON Lines into this host's database."`
	Exec     execCommand     `cmd:"" group:"SQL" help:"Run statements on this host's database, or at other hosts."`
	Tables   tablesCommand   `cmd:"" group:"SQL" help:"List the fleet's tables, or declare how they are held."`
	Query    queryCommand    `cmd:"" group:"SQL" help:"Answer a SELECT as one database holding all the fleet's rows would."`
	Progress progressCommand `cmd:"" group:"SQL" help:"Show how far a query or an exec --on has got at each site."`
	Hot      hotCommand      `cmd:"" group:"SQL" help:"List the frequent queries."`
	View     viewCommand     `cmd:"" group:"SQL" help:"Keep the answer to a query fresh, as a table."`

	Service    serviceCommand    `cmd:"" group:"Set-up" help:"Write a systemd unit for this host."`
	Completion completionCommand `cmd:"" group:"Set-up" help:"Print the completion script for a shell."`
	Complete   completeCommand   `cmd:"" group:"Set-up" hidden:"" passthrough:""`
	Version    versionCommand    `cmd:"" group:"Set-up" help:"Print the version."`
	Help       helpCommand       `cmd:"" group:"Set-up" help:"Explain a command."`
}

func main() {
	vm.PaceCollector()
	// quic-go would print this around the structured log. docs/deploy.md covers the buffer sizes.
	_ = os.Setenv("QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING", "true")

	ctx, release := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, release) // a second signal ends the process at once
	s := newSession(ctx)
	err := s.execute(os.Args[1:]...)
	s.report(err)
	os.Exit(control.Status(err))
}
