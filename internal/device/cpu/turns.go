package cpu

// Turns lets the devices of one process share its cores. Only the device whose owner has the turn computes, and the threads of all
// others are parked. Turns are given in the order of asking. The zero value is for a device that is alone, and never waits.
type Turns struct{ taken chan struct{} }

func NewTurns() Turns { return Turns{make(chan struct{}, 1)} }

// IsShared reports whether there is anyone to take turns with.
func (t Turns) IsShared() bool { return t.taken != nil }

// Take waits for the turn. Its owner should keep it for about one decode step or one layer of a prompt.
func (t Turns) Take() {
	if t.IsShared() {
		t.taken <- struct{}{}
	}
}

// End passes the turn on. The device must have finished its operations.
func (t Turns) End() {
	if t.IsShared() {
		<-t.taken
	}
}
