package vm

// MeasureAfter makes the machine count its memory once it has allocated that many more bytes.
func (m *Machine) MeasureAfter(bytes int) { m.room = bytes }
