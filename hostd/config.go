package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/sojourn-agents/sojourn/agents"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport"
)

// The aliases let one struct embed two types named Config.
type (
	runtimeConfig = runtime.Config
	agentsConfig  = agents.Config
)

// config is hostd.toml. docs/configuration.md describes every key.
type config struct {
	runtimeConfig
	agentsConfig
	Log logConfig `toml:"log"`
}

type logConfig struct {
	Level  slog.Level `toml:"level"`
	Format string     `toml:"format"`
}

func (c logConfig) logger(to io.Writer) (*slog.Logger, error) {
	options := &slog.HandlerOptions{Level: c.Level}
	switch c.Format {
	case "", "text":
		return slog.New(slog.NewTextHandler(to, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(to, options)), nil
	default:
		return nil, fmt.Errorf(`the log's format is %q; it must be "text" or "json"`, c.Format)
	}
}

func configPath(dir string) string { return filepath.Join(dir, "hostd.toml") }

func readConfig(dir string) (config, error) {
	c := config{runtimeConfig: runtime.DefaultConfig()}
	path := configPath(dir)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return c, noHost(dir)
	}
	if err != nil {
		return c, err
	}
	text = bytes.TrimPrefix(text, []byte("\ufeff")) // Notepad adds it
	err = toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&c)
	// The decoder's own reports quote the lines around the fault, where a password may be.
	if strict, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := strict.Errors[0].Position()
		key := strings.Join(strict.Errors[0].Key(), ".")
		return c, fmt.Errorf("%s:%d: unknown key %q%s", path, line, key, suggestKey(key))
	}
	if fault, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := fault.Position()
		return c, fmt.Errorf("%s:%d: %s", path, line, strings.TrimPrefix(fault.Error(), "toml: "))
	}
	if err != nil {
		return c, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// suggestKey also finds a key that is spelt right but stands in the wrong section.
func suggestKey(key string) string {
	var known []string
	for _, candidate := range configKeys(reflect.TypeFor[config](), "") {
		section, name, _ := strings.Cut(candidate, ".")
		if strings.HasSuffix("."+key, "."+name) {
			return fmt.Sprintf("; did you mean %q, in [%s]?", name, section)
		}
		known = append(known, candidate, section)
	}
	return transport.Suggest(key, known)
}

// configKeys lists the keys of a configuration struct, as "section.key".
func configKeys(t reflect.Type, prefix string) (keys []string) {
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
		name = prefix + cmp.Or(name, strings.ToLower(field.Name))
		switch {
		case field.Anonymous:
			keys = append(keys, configKeys(field.Type, prefix)...)
		case field.Tag.Get("toml") == "-" || !field.IsExported():
		case prefix == "" && field.Type.Kind() == reflect.Struct:
			keys = append(keys, configKeys(field.Type, name+".")...)
		default:
			keys = append(keys, name)
		}
	}
	return keys
}

// writeConfig records only what was chosen at enrolment, so that later releases may improve the defaults.
func writeConfig(dir string, network transport.Config, database sitedb.Config) error {
	return replaceFile(configPath(dir), func(w io.Writer) error {
		const heading = "# Read when hostd serve starts. Every key is described in docs/configuration.md.\n\n"
		if _, err := io.WriteString(w, heading); err != nil {
			return err
		}
		return toml.NewEncoder(w).Encode(struct {
			Network  transport.Config `toml:"network"`
			Database sitedb.Config    `toml:"database"`
		}{network, database})
	})
}

// replaceFile makes path a private file with what fill writes, or else leaves it as it was.
func replaceFile(path string, fill func(io.Writer) error) error {
	draft, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	if err := cmp.Or(fill(draft), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}
