package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/hostd/table"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/vm"
)

// eventFlags belong to the commands that print what an agent does.
type eventFlags struct {
	Format table.Format `help:"text, or json for an event to a line." enum:"text,table,json" default:"text" placeholder:"FORMAT"`
}

// watch shows an agent's events, through restarts of the daemon, and returns the last one unshown.
func (s *session) watch(req control.FollowRequest, f eventFlags) (last control.Event, err error) {
	s.meter.restart()
	defer s.meter.erase()
	for {
		last, err = s.watchOnce(&req, f)
		if !errors.Is(err, control.ErrStopped) || req.SoFar {
			return last, err
		}
		s.notef("The daemon has stopped. Waiting for it; agent %s is kept, and hostd wait finds it later.", req.ID)
		if _, err := s.awaitDaemon(math.MaxInt64); err != nil {
			return last, err
		}
	}
}

func (s *session) watchOnce(req *control.FollowRequest, f eventFlags) (last control.Event, _ error) {
	for news, err := range control.Follow.Items(s.ctx, s.dir, *req) {
		if err != nil {
			return last, err
		}
		events := news.Events
		if len(events) == 0 {
			s.showWaiting(news.Waiting)
			continue
		}
		for _, e := range events {
			req.Skip += 1 + len(e.More)
		}
		if final := events[len(events)-1]; final.Last {
			return final, s.show(events[:len(events)-1], f)
		}
		if err := s.show(events, f); err != nil {
			return last, err
		}
	}
	return last, nil
}

func (s *session) showWaiting(why string) {
	if why == "" {
		s.meter.erase()
	} else {
		s.meter.show(control.Progress{Label: why})
	}
}

// show writes what agents print and return to standard output, and their troubles to standard error.
func (s *session) show(events []control.Event, f eventFlags) (err error) {
	var text []byte
	flush := func() error {
		_, err := s.stdout.Write(forScreen(text, s.screen))
		text = text[:0]
		return err
	}
	for _, e := range events {
		if f.Format == table.JSON || e.Kind == control.Printed || e.Kind == control.Returned {
			for _, e.Text = range slices.Insert(e.More, 0, e.Text) {
				if text, err = appendEvent(text, e, f.Format == table.JSON); err != nil {
					return errors.Join(flush(), err)
				}
			}
			continue
		}
		if err := flush(); err != nil {
			return err
		}
		s.notef("%s", describeTrouble(e))
	}
	return flush()
}

// conclude shows an agent's last event, and returns its error if it failed.
func (s *session) conclude(last control.Event, f eventFlags) error {
	if last.Kind == control.Returned || f.Format == table.JSON {
		if err := s.show([]control.Event{last}, f); err != nil {
			return err
		}
	}
	if last.Kind == control.Failed {
		return errors.New(describeTrouble(last))
	}
	return nil
}

func describeTrouble(e control.Event) string {
	switch {
	case e.Kind == control.Helped && e.Text == runtime.OutputLost:
		return fmt.Sprintf("agent %s: %s", e.Agent, e.Text)
	case e.Kind == control.Helped:
		return fmt.Sprintf("agent %s needs help at %s: %s\nTo answer: hostd resume %[1]s", e.Agent, e.Host, e.Text)
	}
	return strings.TrimSpace(fmt.Sprintf("agent %s failed at %s: %s\n%s", e.Agent, e.Host, e.Text, e.Traceback))
}

func forScreen(text []byte, screen bool) []byte {
	if screen {
		return []byte(table.Printable(string(text)))
	}
	return text
}

// appendEvent writes an event as a line of JSON, or else just its printed line or returned values.
func appendEvent(out []byte, e control.Event, asJSON bool) ([]byte, error) {
	if !asJSON && e.Kind == control.Printed {
		return append(append(out, e.Text...), '\n'), nil
	}
	values, err := valuesAsJSON(e.Values)
	if err != nil {
		return out, fmt.Errorf("the values from agent %s cannot be read: %w", e.Agent, err)
	}
	if !asJSON {
		for _, value := range values {
			out = append(append(out, value...), '\n')
		}
		return out, nil
	}
	line := struct {
		Event     control.EventKind `json:"event"`
		Agent     string            `json:"agent"`
		Host      string            `json:"host"`
		Time      time.Time         `json:"time"`
		Text      *string           `json:"text,omitzero"`
		Traceback string            `json:"traceback,omitzero"`
		Values    []json.RawMessage `json:"values,omitzero"`
	}{e.Kind, e.Agent, e.Host, e.Time.UTC(), &e.Text, e.Traceback, values}
	if e.Kind == control.Returned {
		line.Text, line.Values = nil, append([]json.RawMessage{}, values...)
	}
	buffer := bytes.NewBuffer(out)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	err = encoder.Encode(line)
	return buffer.Bytes(), err
}

func valuesAsJSON(packed []byte) (encoded []json.RawMessage, _ error) {
	if len(packed) == 0 {
		return nil, nil
	}
	values, err := vm.Unpack(packed)
	if err != nil {
		return nil, err
	}
	for _, value := range values {
		encoded = append(encoded, resultJSON(value))
	}
	return encoded, nil
}

// resultJSON spells what JSON cannot as tables of rows do, since an agent that has ended cannot be asked again.
func resultJSON(value vm.Value) []byte {
	if text, err := vm.ToJSON(value); err == nil {
		return text
	}
	if data, ok := value.AsString(); ok {
		return fmt.Appendf(nil, `{"base64":%q}`, base64.StdEncoding.EncodeToString([]byte(data)))
	}
	t, ok := value.AsTable()
	if !ok {
		return []byte(map[string]string{"inf": "9e999", "-inf": "-9e999", "nan": "null", "-nan": "null"}[value.String()])
	}
	var items, fields [][]byte
	for key, item := range t.All() {
		name, text := resultJSON(vm.String(strings.ToValidUTF8(key.String(), "\uFFFD"))), resultJSON(item)
		items, fields = append(items, text), append(fields, fmt.Appendf(nil, "%s:%s", name, text))
	}
	if len(items) == t.Len() && !slices.ContainsFunc(elements(value), vm.Value.IsNil) {
		return fmt.Appendf(nil, "[%s]", bytes.Join(items, []byte(",")))
	}
	return fmt.Appendf(nil, "{%s}", bytes.Join(fields, []byte(",")))
}
