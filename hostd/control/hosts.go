package control

import "time"

// Nothing is the request of a command that takes no arguments.
type Nothing struct{}

// HostHealth describes a serving daemon.
type HostHealth struct {
	Name, Version, Address, Relay, Trouble string
	Admin                                  bool
	PID, Agents                            int
	Started                                time.Time
}

// Health answers as soon as the daemon serves.
const Health Feed[Nothing, HostHealth] = "health"
