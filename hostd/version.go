package main

import (
	"errors"
	"runtime"
	"runtime/debug"

	"github.com/sojourn-agents/sojourn/transport"
)

type versionCommand struct{}

func (*versionCommand) Run(s *session) error {
	commit := ""
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range build.Settings {
			if setting.Key == "vcs.revision" {
				commit = ", commit " + setting.Value[:min(12, len(setting.Value))]
			}
		}
	}
	return s.printf("hostd %s (%s/%s, %s%s)", transport.Version, runtime.GOOS, runtime.GOARCH, runtime.Version(), commit)
}

type versionFlag bool

func (versionFlag) BeforeReset(s *session) error {
	return errors.Join(errAnswered, new(versionCommand).Run(s))
}
