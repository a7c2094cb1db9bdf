package wire

// stackBytes is about what a job's goroutine needs, in a worker or an orchestrator.
const stackBytes = 10 << 10

// GrowStack is the first call of a goroutine that serves one job. A stack that grows as it is needed is copied several times,
// frame by frame. This copies it once, while it is empty.
//
//go:noinline
func GrowStack() {
	var room [stackBytes]byte
	keep(&room)
}

//go:noinline
func keep(*[stackBytes]byte) {}
