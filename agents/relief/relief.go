// Package relief provides require("relief"): a manager that sends an agent to
// each task's site, and has idle agents take over from those that are blocked.
//
// The algorithm is in manager.lua and task.lua. The Go here only tells the
// manager whether a host answers, which a killed agent cannot do for itself.
package relief

import (
	_ "embed"
	"errors"

	"github.com/sojourn-agents/sojourn/runtime"
)

var (
	//go:embed relief.lua
	reliefSource string
	//go:embed manager.lua
	managerSource string
	//go:embed task.lua
	taskSource string
)

// Module installs require("relief") on a host.
type Module struct{}

// Install implements [runtime.Module].
func (Module) Install(h *runtime.Host) error {
	installWatch(h)
	return errors.Join(
		h.ProvideLua("relief", reliefSource),
		h.ProvideLua("relief.manager", managerSource),
		h.ProvideLua("relief.task", taskSource),
	)
}
