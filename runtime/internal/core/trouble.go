package core

import (
	"github.com/sojourn-agents/sojourn/vm"
)

const handlerSlot = "on_help"

// trouble is a reason for which the host takes no agents and raises help for those it has.
type trouble struct {
	Reason string
	Since  int64
}

func (h *Host) trouble() trouble {
	if h.lowDisk.Reason != "" {
		return h.lowDisk
	}
	return h.self.Draining
}

// Trouble is why the host takes no agents, or "".
func (h *Host) Trouble() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.refusal()
}

func (h *Host) refusal() string {
	if h.self.Stale != "" {
		return h.self.Stale
	}
	return h.trouble().Reason
}

// Drain starts or ends draining, which outlasts a restart.
func (h *Host) Drain(on bool) error {
	return h.try(func() error {
		h.setTrouble(&h.self.Draining, "draining", on)
		h.saveSelf()
		return nil
	})
}

// SetLowDisk says whether the disk is nearly full.
func (h *Host) SetLowDisk(low bool) {
	h.locked(func() { h.setTrouble(&h.lowDisk, "low disk", low) })
}

func (h *Host) setTrouble(t *trouble, reason string, on bool) {
	if on == (t.Reason != "") {
		return
	}
	*t = trouble{}
	if on {
		*t = trouble{reason, h.now()}
	}
	h.Log.Warn("trouble changed", "reason", reason, "on", on)
	h.advanceAll()
}

// troubles reports whether the host's trouble keeps the agent from running. Its handler may.
func (h *Host) troubles(a *agent) bool { return h.trouble().Reason != "" && a.Alarm == nil }

// raiseHelp, once per trouble, runs the agent's handler, or else tells whoever would hear its help.
func (h *Host) raiseHelp(a *agent) {
	t := h.trouble()
	if a.Alerted == t.Since {
		return
	}
	a.Alerted = t.Since
	h.changed(a)
	if a.Handler {
		a.Alarm = &alarm{Reason: t.Reason, Wait: a.Wait, Host: a.believedHost(h.Name)}
		a.Wait = wait{}
		h.startStep(a)
	} else if parent := a.ID.Parent(); parent != "" {
		h.route(a.sign(postOf(parent, answered(helpMail(h.Name, t.Reason, vm.Nil)).Data)))
	} else {
		h.report(&a.record, []Event{h.event(a.ID, Helped, t.Reason)}, nil)
	}
}

func (r *record) believedHost(actual string) string {
	if r.Displaced != "" {
		return r.Displaced
	}
	return actual
}

// displace records that the script believes it is on one host and is on another, or on the same again.
func (r *record) displace(believed, actual string) {
	r.Displaced = believed
	if believed == actual {
		r.Displaced = ""
	}
}

func (s *Step) startAlarm() {
	started := *s.record.Alarm
	started.Started = true
	s.record.Alarm = &started
	s.machine.Interrupt(s.machine.Kept(handlerSlot), vm.String(started.Reason))
}

// endAlarm goes back to what the handler interrupted.
func (s *Step) endAlarm() {
	if r := &s.record; r.Alarm != nil {
		r.displace(r.Alarm.Host, s.host.Name)
		r.Wait, r.Alarm = r.Alarm.Wait, nil
	}
}
