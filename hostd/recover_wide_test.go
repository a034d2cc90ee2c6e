//go:build wide

package main

import (
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

func TestMailReachesTheAgentsOfARestoredHome(t *testing.T) {
	t.Parallel()
	f := hostdtest.New(t)
	hq, _ := f.Add("hq"), f.Add("shop", hostdtest.DialOut())
	file := backUp(t, hq)
	id := detach(hq, `agent.go("shop") print((agent.receive())) return agent.receive()`)
	hq.Run("send", id, `"first"`)
	hostdtest.Eventually(t, "it has read the first", func() bool { return hq.Run("logs", id) == "first\n" })

	restore(t, hq, file)
	hq.Run("recover")
	hq.Start()
	awaitAgent(t, hq, id, "shop", "waiting")
	hq.Run("send", id, `"second"`)
	result := hq.Try("wait", id)
	if !strings.HasSuffix(result.Stdout, "\"second\"\n\"hq\"\n") || strings.Contains(result.Stderr, "resume") {
		t.Errorf("got %+v", result)
	}
}

func TestAWriteBehindAHeldOneSaysSo(t *testing.T) {
	t.Parallel()
	f := hostdtest.New(t)
	hq, shop := f.Add("hq"), f.Add("shop")
	shop.Stop()
	first := strings.TrimSpace(hq.Run("exec", "--on", "shop", "--detach", "CREATE TABLE log(n)"))
	child := strings.Replace(first, "@", ".1@", 1)
	awaitAgent(t, hq, child, "hq", "leaving")
	restore(t, hq, backUp(t, hq))
	hq.Run("recover")
	hq.Start()
	shop.Start()

	second := strings.TrimSpace(hq.Run("exec", "--on", "shop", "--detach", "INSERT INTO log VALUES (1)"))
	wantFailure(t, hq.Try("progress", second), 0, "Agent "+child+" of an exec --on is revived", "resume or kill it")
	hq.Run("resume", first)
	hq.Run("resume", child)
	hq.Run("wait", second)
	wantText(t, shop.Run("exec", "--format", "csv", "SELECT n FROM log"), "n\n1\n")
}
