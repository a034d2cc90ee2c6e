package main

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/sojourn-agents/sojourn/hostd/control"
)

type subcommand struct {
	name   string
	option func() kong.Option
}

func define[Command any](name, group, help string, tags ...string) subcommand {
	return subcommand{name, func() kong.Option { return kong.DynamicCommand(name, help, group, new(Command), tags...) }}
}

// subcommandsFor returns the one that args name, or else all. Building the grammar of all of them
// would be a quarter of the time that a small command takes.
func subcommandsFor(args []string) []subcommand {
	if len(args) > 2 && args[0] == "--dir" {
		args = args[2:]
	}
	if i := slices.IndexFunc(subcommands, func(c subcommand) bool { return c.name == args[0] }); i >= 0 {
		return subcommands[i : i+1]
	}
	return subcommands
}

func (s *session) grammar(into *globalFlags, commands []subcommand) *kong.Kong {
	options := []kong.Option{
		kong.Name("hostd"),
		kong.Description("Sojourn runs Lua agents that travel a fleet of sites, and SQL across them. Start with: hostd demo"),
		kong.Writers(s.stdout, s.stderr),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}),
		kong.Help(func(options kong.HelpOptions, ctx *kong.Context) error {
			return errors.Join(errAnswered, kong.DefaultHelpPrinter(options, ctx))
		}),
		kong.WithHyphenPrefixedParameters(true),
		kong.KindMapper(reflect.String, kong.MapperFunc(decodeString)),
		kong.TypeMapper(reflect.TypeFor[time.Duration](), kong.MapperFunc(decodeDuration)),
		kong.Bind(s),
	}
	for _, command := range commands {
		options = append(options, command.option())
	}
	return kong.Must(into, options...)
}

// errAnswered ends the parse at --help or --version, where kong would exit, which the console must not.
var errAnswered = errors.New("answered")

// execute runs one command line. The console and the demo use it too.
func (s session) execute(args ...string) error {
	if len(args) == 0 {
		args = []string{"--help"}
	}
	var parsed globalFlags
	command, err := s.grammar(&parsed, subcommandsFor(args)).Parse(shieldValues(args))
	if errors.Is(err, errAnswered) {
		return nil
	}
	if err != nil {
		return control.Usage(fmt.Errorf("%w\nSee: %s --help", err, commandPath(err)))
	}
	if err := s.chooseDir(parsed.Dir); err != nil {
		return err
	}
	err = command.Run()
	switch {
	case errors.Is(err, control.ErrNotServing):
		return s.explainAbsence(err)
	case errors.Is(err, context.Canceled) && s.ctx.Err() != nil:
		return control.ErrInterrupted
	default:
		return err
	}
}

// commandPath names as much of a command as was understood before err.
func commandPath(err error) string {
	if failure, ok := errors.AsType[*kong.ParseError](err); ok && failure.Context.Selected() != nil {
		return failure.Context.Selected().FullPath()
	}
	return "hostd"
}

// A negative number, or SQL or Lua that opens with a comment, is a value although it starts with a dash.
var dashedValue = regexp.MustCompile(`^(-\.?[0-9]|--[^=]*\s)`)

// shield hides such a dash from kong. No real argument can hold this byte.
const shield = "\x00"

func shieldValues(args []string) []string {
	args = slices.Clone(args)
	for i, arg := range args {
		if dashedValue.MatchString(arg) {
			args[i] = shield + arg
		}
	}
	return args
}

func decodeString(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("string")
	if err != nil {
		return err
	}
	target.SetString(strings.TrimPrefix(token.String(), shield))
	return nil
}

var wholeDays = regexp.MustCompile(`^(\d{1,5})d$`)

// decodeDuration reads what Go does, and days, but nothing negative.
func decodeDuration(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("duration")
	if err != nil {
		return err
	}
	text := strings.TrimPrefix(token.String(), shield)
	if match := wholeDays.FindStringSubmatch(text); match != nil {
		days, _ := strconv.Atoi(match[1])
		text = fmt.Sprint(24*days, "h")
	}
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		return fmt.Errorf("%q is not a duration such as 500ms, 10s, 36h or 7d", text)
	}
	target.SetInt(int64(duration))
	return nil
}

type helpCommand struct {
	Command []string `arg:"" optional:"" help:"The command to explain."`
}

func (c *helpCommand) Run(s *session) error { return s.execute(append(c.Command, "--help")...) }

func usagef(format string, args ...any) error { return control.Usage(fmt.Errorf(format, args...)) }
