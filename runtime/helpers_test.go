package runtime_test

import (
	"context"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/fleettest"
)

// fleet starts hq, an admin, and members with the other names.
func fleet(t *testing.T, members ...string) *fleettest.Fleet {
	t.Parallel()
	f := fleettest.New(t, nil)
	f.Add("hq")
	for _, name := range members {
		f.Add(name)
	}
	return f
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), fleettest.Patience)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got  %.500s\nwant %.500s", got, want)
	}
}

func failsWith(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got the error %v, want one with %q", err, want)
	}
}

func runError(f *fleettest.Fleet, host, lua string) error {
	_, err := f.Wait(host, f.Launch(host, lua))
	return err
}

func result(t *testing.T, f *fleettest.Fleet, host string, id runtime.ID) string {
	t.Helper()
	results, err := f.Wait(host, id)
	must(t, err)
	return results
}

// reaches waits until a host lists the agent as being so, as in "shop sleeping".
func reaches(t *testing.T, h *runtime.Host, id runtime.ID, hostAndState string) (found runtime.Agent) {
	t.Helper()
	fleettest.Eventually(t, "the agent is "+hostAndState, func() bool {
		for _, found = range h.Agents() {
			if found.ID == id && strings.HasPrefix(found.Host+" "+found.State+" "+found.Why, hostAndState) {
				return true
			}
		}
		return false
	})
	return found
}

func noAgentsLeft(t *testing.T, h *runtime.Host) {
	t.Helper()
	fleettest.Eventually(t, "no agent is left", func() bool {
		agents, _ := h.FleetAgents(t.Context())
		return len(agents) == 0
	})
}

// output lists an agent's events, as "host: text".
func output(t *testing.T, h *runtime.Host, id runtime.ID) string {
	t.Helper()
	var lines []string
	for event, err := range h.Follow(patient(t), id) {
		must(t, err)
		if event.Kind != runtime.Returned {
			lines = append(lines, event.Host+": "+event.Text)
		}
	}
	return strings.Join(lines, "\n")
}
