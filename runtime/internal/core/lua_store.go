package core

import (
	"fmt"

	"github.com/sojourn-agents/sojourn/vm"
)

const (
	maxKeySize    = 4096
	storeNextName = "store.next"
)

// keyAt returns the journal's key for argument i.
func keyAt(c *vm.Call, i int) (string, error) {
	key, err := c.String(i)
	if err == nil && len(key) > maxKeySize {
		return "", fmt.Errorf("the key is %d bytes; the most is %d", len(key), maxKeySize)
	}
	c.Spend(50)
	return prefixStore + key, err
}

func storeGet(s *Step, c *vm.Call) error {
	key, err := keyAt(c, 1)
	if err != nil {
		return err
	}
	if err := s.read(func(t *storeTxn) { t.noteKey(key) }); err != nil {
		return err
	}
	data, written := s.txn.writes.Get(key)
	if !written {
		c.Spend(200)
		data, _ = s.host.journal.Get(key)
	}
	value, err := UnpackOne(data)
	if err != nil {
		return err
	}
	return c.Return(value)
}

// UnpackOne decodes one packed value; no data is nil.
func UnpackOne(data []byte) (vm.Value, error) {
	if len(data) == 0 {
		return vm.Nil, nil
	}
	values, err := vm.Unpack(data)
	if err != nil || len(values) == 0 {
		return vm.Nil, err
	}
	return values[0], nil
}

func storePut(s *Step, c *vm.Call) error { return s.write(c, c.Arg(2)) }

func storeDelete(s *Step, c *vm.Call) error { return s.write(c, vm.Nil) }

func (s *Step) write(c *vm.Call, value vm.Value) error {
	key, err := keyAt(c, 1)
	if err != nil {
		return err
	}
	var data []byte
	if !value.IsNil() {
		if data, err = s.pack("the value", value); err != nil {
			return err
		}
	}
	if s.txn == nil || s.record.Displaced != "" {
		if err := s.read(func(*storeTxn) {}); err != nil {
			return err
		}
	}
	size := len(key) + len(data)
	if old, rewritten := s.txn.writes.Get(key); rewritten {
		size -= len(key) + len(old) + chargeOverhead
	}
	if err := s.charge(size); err != nil {
		return err
	}
	c.Spend(len(data) / 16)
	s.txn.writes.Set(key, data)
	if data != nil {
		s.txn.starts.admit(key)
	}
	return nil
}

func storeScan(s *Step, c *vm.Call) (err error) {
	prefix := prefixStore
	if !c.Arg(1).IsNil() {
		if prefix, err = keyAt(c, 1); err != nil {
			return err
		}
	}
	if err := s.Here(); err != nil {
		return err
	}
	return c.Return(c.Closure(storeNextName, vm.String(prefix[len(prefixStore):]), vm.Nil, vm.String(s.host.Name)))
}

// storeNext has as upvalues the prefix, the last key that it gave, and the host being scanned.
func storeNext(s *Step, c *vm.Call) error {
	prefix, last, host := prefixStore+c.Upvalue(1).String(), c.Upvalue(2), c.Upvalue(3).String()
	if host != s.host.Name {
		return fmt.Errorf("this scan began on %s and the agent is now on %s", host, s.host.Name)
	}
	from := prefix
	if !last.IsNil() {
		from = prefixStore + last.String() + "\x00"
	}
	entry, err := s.seek(prefix, from)
	if err != nil {
		return err
	}
	if entry.Value == nil {
		return c.Return(vm.Nil)
	}
	c.Spend(50 + len(entry.Value)/16)
	value, err := UnpackOne(entry.Value)
	if err != nil {
		return err
	}
	key := vm.String(entry.Key[len(prefixStore):])
	c.SetUpvalue(2, key)
	return c.Return(key, value)
}
