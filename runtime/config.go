package runtime

import (
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sojourn-agents/sojourn/runtime/internal/core"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/vm"
)

// Config is how a host is set up. Start from DefaultConfig.
type Config struct {
	Network  transport.Config `toml:"network"`
	Database sitedb.Config    `toml:"database"`
	Limits   Limits           `toml:"limits"`
	Logger   *slog.Logger     `toml:"-"`
}

// Limits bound what agents may use of a host.
type Limits struct {
	SourceSize  Size `toml:"source_size" comment:"The largest script or loadstring chunk."`
	Nesting     int  `toml:"nesting" comment:"How deeply a script's blocks and brackets may nest."`
	CallDepth   int  `toml:"call_depth" comment:"How many calls may be in progress in one agent."`
	AgentMemory Size `toml:"agent_memory" comment:"The live Lua data of one agent."`
	HostMemory  Size `toml:"host_memory" comment:"The live Lua data of all agents. Above it, those that have over 1 MiB take turns."`
	AgentSize   Size `toml:"agent_size" comment:"The snapshot of one agent. A larger one cannot wait here or arrive."`
	Output      Size `toml:"output" comment:"What one agent may print in its life."`
	Spawns      int  `toml:"spawns" comment:"An agent's children that it has not joined, and a launched agent's descendants on this host."`
	MessageSize Size `toml:"message_size" comment:"One piece of mail, result, printed line or value in the store."`
	StepWrites  Size `toml:"step_writes" comment:"What one step may store, mail and spawn in all."`
	MinFreeDisk Size `toml:"min_free_disk" comment:"With less free disk than this the host raises help and refuses agents."`
	KeepDays    int  `toml:"keep_days" comment:"How long an ended agent's output and result are kept."`
}

// DefaultConfig returns the settings of a host that has changed none.
func DefaultConfig() Config {
	lua := vm.DefaultLimits()
	return Config{Limits: Limits{
		SourceSize: Size(lua.SourceSize), Nesting: lua.Nesting, CallDepth: lua.CallDepth,
		AgentMemory: Size(lua.Memory), AgentSize: Size(lua.SnapshotSize),
		HostMemory: 1 << 30, Output: 64 << 20, Spawns: 200_000, MessageSize: 8 << 20, StepWrites: 64 << 20,
		MinFreeDisk: 256 << 20, KeepDays: 30,
	}}
}

// maxMessageSize leaves every host able to read what any other may send.
const maxMessageSize = 32 << 20

func (l Limits) check() error {
	if min(int(min(l.SourceSize, l.AgentMemory, l.HostMemory, l.AgentSize, l.Output, l.MessageSize, l.StepWrites, l.MinFreeDisk)),
		l.Nesting, l.CallDepth, l.Spawns, l.KeepDays) <= 0 {
		return fmt.Errorf("every value under [limits] must be above zero: %+v", l)
	}
	if l.MessageSize > maxMessageSize {
		return fmt.Errorf("limits.message_size is %s; the most is %s", l.MessageSize, Size(maxMessageSize))
	}
	return nil
}

func (l Limits) core() core.Limits {
	const century = 36500
	return core.Limits{
		VM: vm.Limits{
			SourceSize: int(l.SourceSize), Nesting: l.Nesting, CallDepth: l.CallDepth,
			Memory: int(l.AgentMemory), SnapshotSize: int(l.AgentSize),
		},
		Memory: int(l.HostMemory), Output: int(l.Output), Spawns: l.Spawns, MessageSize: int(l.MessageSize), StepWrites: int(l.StepWrites),
		Keep: time.Duration(min(l.KeepDays, century)) * 24 * time.Hour,
	}
}

// Size is a number of bytes, written like "64 MiB".
type Size int64

func (s Size) String() string { return humanize.IBytes(uint64(max(0, s))) }

// MarshalText implements encoding.TextMarshaler. It never rounds.
func (s Size) MarshalText() ([]byte, error) {
	n, unit := int64(s), "B"
	for _, larger := range []string{"KiB", "MiB", "GiB"} {
		if n != 0 && n%1024 == 0 {
			n, unit = n/1024, larger
		}
	}
	return fmt.Appendf(nil, "%d %s", n, unit), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	if err != nil || n > math.MaxInt64 {
		return fmt.Errorf("%q is not a size such as \"64 MiB\"", text)
	}
	*s = Size(n)
	return nil
}
