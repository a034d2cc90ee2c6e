package vm

// Footprint is at least the live size in bytes, and costs nothing: it counts all that was allocated since the last Measure.
func (m *Machine) Footprint() int { return m.limits.Memory - m.room }

// Measure returns the live size in bytes. The machine must not be running.
func (m *Machine) Measure() int { return m.measure() }
