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

// globalFlags may stand before or after any command.
type globalFlags struct {
	Dir         string      `help:"The host's directory. Default: $$SOJOURN_DIR, else the user's data directory." placeholder:"DIR"`
	ShowVersion versionFlag `name:"version" help:"Print the version."`
}

var subcommands = []subcommand{
	define[demoCommand]("demo", "Hosts", "Watch a throwaway fleet at work, then try it yourself."),
	define[initCommand]("init", "Hosts", "Found a fleet, with this directory as its first host."),
	define[inviteCommand]("invite", "Hosts", "Print a token that lets a host join."),
	define[joinCommand]("join", "Hosts", "Enrol this directory in a fleet."),
	define[serveCommand]("serve", "Hosts", "Run the daemon in the foreground."),
	define[statusCommand]("status", "Hosts", "Say whether the daemon is serving."),
	define[hostsCommand]("hosts", "Hosts", "List the fleet's hosts."),
	define[tagCommand]("tag", "Hosts", "Label a host."),
	define[attachCommand]("attach", "Hosts", "Move this dial-out host to another listening host."),
	define[revokeCommand]("revoke", "Hosts", "Remove a host from the fleet for good."),
	define[leaveCommand]("leave", "Hosts", "Take this host out of the fleet in good order."),
	define[drainCommand]("drain", "Hosts", "Stop taking agents, and raise help for those here."),
	define[backupCommand]("backup", "Hosts", "Copy this host's state to a file while it serves."),
	define[restoreCommand]("restore", "Hosts", "Put a backup in place of this directory's host."),
	define[recoverCommand]("recover", "Hosts", "Rejoin the fleet after a restore or a rollback."),

	define[runCommand]("run", "Agents", "Launch an agent and follow it."),
	define[waitCommand]("wait", "Agents", "Print an agent's output from the start, and wait for its end."),
	define[psCommand]("ps", "Agents", "List agents."),
	define[inspectCommand]("inspect", "Agents", "Show an agent's stack, locals and itinerary."),
	define[logsCommand]("logs", "Agents", "Print an agent's output so far."),
	define[suspendCommand]("suspend", "Agents", "Stop an agent where it is."),
	define[resumeCommand]("resume", "Agents", "Wake a suspended agent, or answer its call for help."),
	define[moveCommand]("move", "Agents", "Send an agent to another host."),
	define[killCommand]("kill", "Agents", "End an agent and its descendants."),
	define[sendCommand]("send", "Agents", "Mail a value to an agent."),
	define[consoleCommand]("console", "Agents", "Type Lua and SQL at a prompt that travels."),

	define[importCommand]("import", "SQL", "Load CSV, TSV or JSON Lines into this host's database."),
	define[execCommand]("exec", "SQL", "Run statements on this host's database, or at other hosts."),
	define[tablesCommand]("tables", "SQL", "List the fleet's tables, or declare how they are held."),
	define[queryCommand]("query", "SQL", "Answer a SELECT as one database holding all the fleet's rows would."),
	define[progressCommand]("progress", "SQL", "Show how far a query or an exec --on has got at each site."),
	define[hotCommand]("hot", "SQL", "List the frequent queries."),
	define[viewCommand]("view", "SQL", "Keep the answer to a query fresh, as a table."),

	define[serviceCommand]("service", "Set-up", "Write a systemd unit for this host."),
	define[completionCommand]("completion", "Set-up", "Print the completion script for a shell."),
	define[completeCommand]("complete", "Set-up", "", `cmd:"" hidden:"" passthrough:""`),
	define[versionCommand]("version", "Set-up", "Print the version."),
	define[helpCommand]("help", "Set-up", "Explain a command."),
}

func main() {
	vm.PaceCollector()
	ctx, release := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, release) // a second signal ends the process at once
	s := newSession(ctx)
	err := s.execute(os.Args[1:]...)
	s.report(err)
	os.Exit(control.Status(err))
}
