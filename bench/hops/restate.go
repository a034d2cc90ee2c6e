package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	restate "github.com/restatedev/sdk-go"
	"github.com/restatedev/sdk-go/server"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

// serveRestate runs in a network namespace of its own. A hop is a durable
// one-way call, with the state as its argument, to the next of three services.
// They share one process, which only favours Restate.
func serveRestate(t hostdtest.TB) {
	check(t, exec.Command("ip", "link", "set", "lo", "up").Run())
	daemon := exec.Command(*restateServer, "--bind-ip", "127.0.0.1", "--base-dir", tempDir(t))
	daemon.Env = append(os.Environ(), "RESTATE_DISABLE_TELEMETRY=true", "RESTATE_DEFAULT_NUM_PARTITIONS=1", "RESTATE_LOG_FILTER=error")
	check(t, daemon.Start())
	t.Cleanup(func() {
		_ = daemon.Process.Kill()
		_ = daemon.Wait()
	})

	finished := make(chan struct{}, crowd)
	services := server.NewRestate().WithLogger(slog.DiscardHandler, true)
	hop := func(ctx restate.Context, state []byte) (restate.Void, error) {
		left := binary.BigEndian.Uint64(state)
		if left == 0 {
			finished <- struct{}{}
		} else {
			binary.BigEndian.PutUint64(state, left-1)
			restate.ServiceSend(ctx, fmt.Sprint("Stop", left%3), "hop", restate.WithBinary).Send(state)
		}
		return restate.Void{}, nil
	}
	for i := range 3 {
		services.Bind(restate.NewService(fmt.Sprint("Stop", i), restate.WithJournalRetention(0)).
			Handler("hop", restate.NewServiceHandler(hop, restate.WithBinary)))
	}
	go func() { check(t, services.Start(context.Background(), "127.0.0.1:9080")) }()
	post(t, "http://127.0.0.1:9070/deployments", "application/json", `{"uri": "http://127.0.0.1:9080"}`)

	answer(func(_, args string) any {
		var travellers, laps uint64
		_, err := fmt.Sscan(args, &travellers, &laps)
		check(t, err)
		state := make([]byte, stateSize)
		binary.BigEndian.PutUint64(state, 3*laps)
		began := time.Now()
		for range travellers {
			go post(t, "http://127.0.0.1:8080/Stop1/hop/send", "application/octet-stream", string(state))
		}
		for range travellers {
			<-finished
		}
		return time.Since(began).Seconds()
	})
}

var restateClient = &http.Client{Transport: &http.Transport{MaxConnsPerHost: 64, MaxIdleConnsPerHost: 64}}

// post tries until Restate is ready.
func post(t hostdtest.TB, url, contentType, body string) {
	hostdtest.Eventually(t, "Restate takes "+url, func() bool {
		response, err := restateClient.Post(url, contentType, strings.NewReader(body))
		return err == nil && response.Body.Close() == nil && response.StatusCode < http.StatusMultipleChoices
	})
}
