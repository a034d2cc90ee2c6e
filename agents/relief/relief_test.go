package relief_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/agents/relief"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/fleettest"
	"github.com/sojourn-agents/sojourn/vm"
)

// prelude gives scripts `run`, which logs the manager's events, and `gate`, which
// holds a task at its host until the test opens it there.
const prelude = `
local function run(tasks, options)
  options = options or {}
  function options.on_event(e) print(e.kind, e.task, e.host) end
  return require("relief").run(tasks, options)
end
local function gate()
  print("at gate", host.name())
  while not store.get("open") do agent.sleep(0.02) end
  return host.name()
end
local function here() return host.name() end
`

type fleet struct {
	*fleettest.Fleet
	t     *testing.T
	names []string
}

func newFleet(t *testing.T, sites ...string) *fleet {
	t.Parallel()
	f := &fleet{fleettest.New(t, func() []runtime.Module { return []runtime.Module{relief.Module{}} }), t, append([]string{"hq"}, sites...)}
	for _, name := range f.names {
		f.Add(name)
	}
	f.Host("hq").Node().Probe(t.Context())
	return f
}

type job struct {
	*fleet
	id runtime.ID
}

func (f *fleet) launch(script string) job {
	f.t.Helper()
	id, err := f.Host("hq").Launch(f.t.Context(), runtime.Launch{Script: runtime.Script{Name: "test.lua", Source: prelude + script}})
	if err != nil {
		f.t.Fatal(err)
	}
	return job{f, id}
}

func (f *fleet) open(site string) { f.Run(site, `store.put("open", true)`) }

func (j job) log() string {
	var log strings.Builder
	for event, err := range j.Host("hq").Logs(j.t.Context(), j.id) {
		if err == nil && event.Kind == runtime.Printed {
			log.WriteString(strings.ReplaceAll(event.Text, "\t", " ") + "\n")
		}
	}
	return log.String()
}

func (j job) await(line string) {
	j.t.Helper()
	fleettest.Eventually(j.t, line, func() bool { return strings.Contains(j.log(), line+"\n") })
}

// result is the job's first value as JSON, or its error.
func (j job) result() string {
	ctx, cancel := context.WithTimeout(j.t.Context(), time.Minute)
	defer cancel()
	values, err := j.Host("hq").Wait(ctx, j.id)
	if err != nil {
		return "error: " + err.Error()
	}
	text, err := vm.ToJSON(values[0])
	if err != nil {
		j.t.Fatal(err)
	}
	return string(text)
}

// expect checks the result, and that no agent is left anywhere.
func (j job) expect(want string) {
	j.t.Helper()
	if got := j.result(); !strings.Contains(got, want) {
		j.t.Fatalf("got %s, want %s; the log:\n%s", got, want, j.log())
	}
	for _, name := range j.names {
		fleettest.Eventually(j.t, "no agent at "+name, func() bool { return len(j.Host(name).Agents()) == 0 })
	}
}

func TestResultsComeInOrderAndMailIsLeftAlone(t *testing.T) {
	newFleet(t, "a", "b").launch(`
		agent.send(agent.id(), "mine")
		local tasks = {}
		for i = 1, 40 do
			tasks[i] = {hosts = {i % 2 == 0 and "a" or "b"}, input = i, run = function(n, at) return at .. (n + i) end}
		end
		local results = run(tasks)
		return {results[1], results[2], results[40], #results, (agent.receive(0))}
	`).expect(`["b2","a4","a80",40,"mine"]`)
}

func TestTheIdleAgentAtTheCopyTakesOver(t *testing.T) {
	newFleet(t, "a", "b", "c").launch(`
		local function who() return agent.id() end
		local results = run {
			{hosts = {"c"}, run = who},
			{hosts = {"b"}, run = who},
			{hosts = {"a", "b"}, run = function(_, at)
				if at == "a" then
					agent.sleep(1) -- the others finish
					agent.help("stuck")
				end
				return agent.id()
			end},
		}
		return results[3] == results[2]
	`).expect(`true`)
}

func TestEveryAgentBlockedAtOnce(t *testing.T) {
	newFleet(t, "a", "b").launch(`
		local function only_at(place)
			return function(_, at)
				while at ~= place do agent.help("not here") end
				return at
			end
		end
		return run {{hosts = {"a", "b"}, run = only_at("b")}, {hosts = {"b", "a"}, run = only_at("a")}}
	`).expect(`["b","a"]`)
}

func TestABlockedAgentWithNoOtherCopyTriesAgain(t *testing.T) {
	f := newFleet(t, "a")
	j := f.launch(`
		return run {{hosts = {"a"}, run = function()
			store.put("starts", (store.get("starts") or 0) + 1)
			while not store.get("open") do agent.help("shut") end
			return store.get("starts")
		end}}`)
	j.await("help 1 a")
	f.open("a")
	j.expect(`[1]`)
}

func TestATaskWaitsForItsOnlySite(t *testing.T) {
	f := newFleet(t, "a", "b")
	f.Stop("a")
	j := f.launch(`return run {{hosts = {"a"}, run = here}, {hosts = {"b"}, run = here}}`)
	j.await("takeover 1 a")
	f.Start("a")
	j.expect(`["a","b"]`)
}

func TestASilentAgentIsRelievedAndItsLateAnswerIgnored(t *testing.T) {
	f := newFleet(t, "a", "b", "c")
	f.open("b")
	j := f.launch(`return run {
		{hosts = {"a", "b"}, run = function() local at = gate(); print("finished", at); return at end},
		{hosts = {"c"}, run = gate},
	}`)
	j.await("at gate a")
	f.Stop("a")
	j.await("done 1 b")
	f.Start("a")
	f.open("a")
	j.await("finished a")
	f.open("c")
	j.expect(`["b","c"]`)
	if n := strings.Count(j.log(), "done 1"); n != 1 {
		t.Errorf("the task was counted %d times:\n%s", n, j.log())
	}
}

func TestADrainingSiteIsRelieved(t *testing.T) {
	f := newFleet(t, "a", "b")
	f.open("b")
	j := f.launch(`return run {{hosts = {"a", "b"}, run = gate}}`)
	j.await("at gate a")
	if err := f.Host("a").Drain(true); err != nil {
		t.Fatal(err)
	}
	j.expect(`["b"]`)
	f.launch(`return run {{hosts = {"a", "b"}, run = here}}`).expect(`["b"]`)

	j = f.launch(`return run {{hosts = {"a"}, run = here}}`)
	j.await("help 1 a")
	if err := f.Host("a").Drain(false); err != nil {
		t.Fatal(err)
	}
	j.expect(`["a"]`)
}

func TestTheManagersHostRestarts(t *testing.T) {
	f := newFleet(t, "a")
	j := f.launch(`return run {{hosts = {"a"}, run = gate}}`)
	j.await("at gate a")
	f.Stop("hq")
	f.open("a")
	f.Start("hq")
	j.expect(`["a"]`)
}

func TestErrors(t *testing.T) {
	f := newFleet(t, "a", "b")
	for script, want := range map[string]string{
		`run {{hosts = {"a"}, run = gate}, {hosts = {"b"}, run = function() error("boom", 0) end}}`: `b: boom`,
		`run {{hosts = {"a"}, run = function() return print end}}`:                                  `a: the task's result cannot be sent: the mail is not plain data`,
		`run {{hosts = {"nowhere"}, run = here}}`:                                                   `nowhere (not a host of this fleet)`,
		`run {{hosts = {"a", "b"}, run = function() require("relief").decline("no") end}}`:          `a (no) or b (no)`,
		`run {{hosts = {}, run = here}}`:                                                            `task 1 needs`,
		`run({{hosts = {"a"}, run = here}}, {timout = 1})`:                                          "no option `timout`",
		`run({{hosts = {"a"}, run = here}}, {timeout = "1s"})`:                                      "is a number, not a string",
		`run {hosts = {"a"}, run = here}`:                                                           `a list of tasks`,
	} {
		f.launch("return " + script).expect(want)
	}
}

func TestAHelperThatLostItsRightsIsReplaced(t *testing.T) {
	newFleet(t, "a", "b", "c").launch(`
		return run {
			{hosts = {"c"}, run = here},
			{hosts = {"a", "b"}, run = function(_, at)
				if at == "a" then agent.help("stuck") end
				db.exec("CREATE TABLE t(x)")
				return at
			end},
		}
	`).expect(`["c","b"]`)
}
