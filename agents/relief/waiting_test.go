//go:build wide

package relief_test

// These tests wait out real time-outs.

import "testing"

func TestSlowWorkIsProgressAndABlockIsNot(t *testing.T) {
	f := newFleet(t, "a", "b")
	slow := f.launch(`return run({{hosts = {"a"}, run = function() agent.sleep(3); return 1 end}}, {timeout = 2})`)
	const blocked = `{{hosts = {"a"}, run = here}, {hosts = {"b"}, run = function() while true do agent.help("shut") end end}}`
	partial := f.launch(`local results, missing = run(` + blocked + `, {timeout = 2, partial = true}); return {results, missing}`)
	f.launch(`return run(` + blocked + `, {timeout = 2})`).expect(`no result from task 2 at b (shut)`)
	partial.expect(`[["a"],[{"task":2,"hosts":[{"name":"b","reason":"shut"}]}]]`)
	slow.expect(`[1]`)
}

func TestWhicheverCopyComesBackFirstIsUsed(t *testing.T) {
	f := newFleet(t, "a", "b")
	f.Stop("a")
	f.Stop("b")
	j := f.launch(`return run {{hosts = {"a", "b"}, run = here}}`)
	j.await("takeover 1 a")
	f.Start("a")
	j.await("done 1 a")
	f.Start("b")
	j.expect(`["a"]`)
}

func TestAHelperStrandedOnADeadHostIsReplaced(t *testing.T) {
	f := newFleet(t, "a", "b")
	f.Stop("a")
	j := f.launch(`return run {{hosts = {"a"}, run = here}, {hosts = {"b"}, run = here}}`)
	j.await("done 2 b")
	j.await("takeover 1 a")
	f.Stop("b")
	f.Start("a")
	j.await("done 1 a")
	f.Start("b")
	j.expect(`["a","b"]`)
}
