package rollmesh

import (
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"
)

const (
	retryDelay = 100 * time.Millisecond
	// Short, because the address may be a typo.
	firstContact = 5 * time.Second
)

// An outage is one call's wait for the coordinator.
type outage struct {
	client *Client
	since  time.Time
}

func (o *outage) end() {
	o.client.hasAnswered.Store(true)
	o.since = time.Time{}
}

// wait returns nil when it is time to try again after err, and an error if there is no point.
func (o *outage) wait(ctx context.Context, err error) error {
	c, code := o.client, status.Code(err)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	// A server that is shutting down cancels its streams.
	if code != codes.Unavailable && code != codes.Canceled || c.conn.GetState() == connectivity.Shutdown {
		return err
	}
	if o.since.IsZero() {
		o.since = time.Now()
	}
	patience := c.reconnect
	if !c.hasAnswered.Load() {
		patience = min(patience, firstContact)
	}
	if time.Since(o.since) >= patience {
		return status.Errorf(codes.Unavailable,
			"The coordinator at %s does not answer: %s. Is `rollmesh serve` running there?",
			c.address, status.Convert(err).Message())
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(retryDelay):
		return nil
	}
}

func (c *Client) retry(ctx context.Context, call func() error) error {
	outage := outage{client: c}
	for {
		err := call()
		if err == nil {
			outage.end()
			return nil
		}
		if err := outage.wait(ctx, err); err != nil {
			return err
		}
	}
}

func (c *Client) retryUnary(ctx context.Context, method string, request, reply any,
	conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	return c.retry(ctx, func() error { return invoke(ctx, method, request, reply, conn, options...) })
}

type receiver[T any] interface{ Recv() (T, error) }

// resuming gives a stream's responses, and calls open again after each break. An error is its last item.
func resuming[T any](ctx context.Context, c *Client, open func(context.Context) (receiver[T], error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		ctx, hangUp := context.WithCancel(ctx)
		defer hangUp()
		outage := outage{client: c}
		for {
			var response T
			stream, err := open(ctx)
			for err == nil {
				if response, err = stream.Recv(); err == nil {
					outage.end()
					if !yield(response, nil) {
						return
					}
				}
			}
			if errors.Is(err, io.EOF) {
				return
			}
			if err := outage.wait(ctx, err); err != nil {
				yield(response, err)
				return
			}
		}
	}
}
