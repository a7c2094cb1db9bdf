package engine

// Owner says whom a sequence is for: what it may share, and where it ranks. The zero value is a direct job of its own.
type Owner struct {
	// Tenant keeps the sequence's pages from those of other tenants.
	Tenant string
	// Request is the same for sequences that take their turns as one, such as the choices of a chat.
	Request string
	// Queued sequences go after all others, and then a lower Priority goes first.
	Queued   bool
	Priority int
	// IsStream says that the KV outlives its job and may be edited, so it is never preempted.
	IsStream bool
}
