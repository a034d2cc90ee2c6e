package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/runtime"
)

type backupCommand struct {
	File string `arg:"" help:"Where to write it, or - for standard output. It holds the host's private key."`
}

func (c *backupCommand) Run(s *session) error {
	defer s.meter.erase()
	download := func(to io.Writer) error {
		t := s.terminal(formatFlags{})
		t.Output = to
		return control.Backup.Call(s.ctx, s.dir, control.Nothing{}, t)
	}
	if info, err := os.Stat(c.File); err == nil && !info.Mode().IsRegular() {
		return usagef("%s is not a file; name one, or give - for standard output", c.File)
	}
	if c.File != "-" {
		return replaceFile(c.File, download)
	}
	if s.screen {
		return usagef("a backup is binary; name a file, or redirect the output")
	}
	return download(s.stdout)
}

func (d *daemon) backup(ctx context.Context, _ control.Nothing, r *control.Reply) error {
	if site := d.host.Site(); !site.Embedded() {
		r.Notef("The site's own database, %s, is not part of this backup.", site.Config())
	}
	progress := control.Progress{Label: "backing up", Unit: "bytes"}
	out := bufio.NewWriterSize(writerFunc(func(p []byte) (int, error) {
		progress.Done += int64(len(p))
		r.Progress(progress)
		return r.Write(p)
	}), 64<<10)
	if err := d.host.Backup(ctx, out); err != nil {
		return err
	}
	return out.Flush()
}

type restoreCommand struct {
	File string `arg:"" help:"What hostd backup wrote, or - for standard input."`
}

func (c *restoreCommand) Run(s *session) error {
	file, err := s.open(c.File)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if err := runtime.Restore(s.dir, file); err != nil {
		return err
	}
	s.notef("Restored into %s. Make sure that the original is not running.\nNext: %s, then %s",
		s.dir, s.commandLine("recover"), s.commandLine("serve"))
	return nil
}

// open opens the file that the user named, where - is standard input.
func (s *session) open(name string) (*os.File, error) {
	if name == "-" {
		return s.stdin, nil
	}
	return os.Open(name)
}

type recoverCommand struct{}

// Run works whether or not the daemon is serving.
func (*recoverCommand) Run(s *session) error {
	err := ask(s, control.Recover, control.Nothing{}, formatFlags{})
	if !errors.Is(err, control.ErrNotServing) {
		return err
	}
	d, err := openQuietly(s.dir)
	if err != nil {
		return err
	}
	return errors.Join(ask(s, control.Recover, control.Nothing{}, formatFlags{}), d.close())
}

func (d *daemon) recover(_ context.Context, _ control.Nothing, r *control.Reply) error {
	if err := d.host.Recover(); err != nil {
		return err
	}
	r.Notef("%s starts a new incarnation. Agents that came back with it are held, since they may have run on: "+
		"see hostd ps, then resume or kill each.", d.host.Name())
	return nil
}
