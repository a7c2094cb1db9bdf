package node

// QueueErr says why the durable queue cannot work at present, if the node has one and it cannot.
func (n *Node) QueueErr() error {
	if n.queue == nil {
		return nil
	}
	if n.server != nil {
		if err := n.server.StorageErr(); err != nil {
			return err
		}
	}
	return n.queue.Err()
}
