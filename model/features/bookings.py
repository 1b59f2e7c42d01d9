"""Features of the candidates in a place where the user has a recent booking."""

from model.artifacts import feature_schema as schema
from model.artifacts.parameters import BookingTransitions
from model.context.catalogue import PLACE, TOPIC, ItemTables
from model.context.workspace import Workspace
from model.kernels.jit import jit_function


@jit_function
def compute_booking_features(
    candidate_count: int, items: ItemTables, transitions: BookingTransitions, workspace: Workspace
) -> None:
    """A substitute has the place and topic of a booking, in a topic that users seldom book twice."""
    matrix, topic_lifts = transitions.topics, workspace.topic_totals
    for rank in range(len(workspace.recent_bookings) - 1, -1, -1):  # the newest booking in a place is applied last
        booked_item = workspace.recent_bookings[rank]
        if booked_item < 0 or items.labels[booked_item, TOPIC] >= len(transitions.is_exclusive):
            continue
        place, topic = items.labels[booked_item, PLACE], items.labels[booked_item, TOPIC]
        for index in range(matrix.starts[topic], matrix.starts[topic + 1]):
            if matrix.columns[index] < len(topic_lifts):
                topic_lifts[matrix.columns[index]] = matrix.values[index]
        for slot in range(candidate_count):
            if workspace.labels[PLACE, slot] == place:
                workspace.features[schema.NEXT_TOPIC_LIFT, slot] = topic_lifts[workspace.labels[TOPIC, slot]]
                if workspace.labels[TOPIC, slot] == topic and transitions.is_exclusive[topic]:
                    workspace.features[schema.IS_SUBSTITUTE, slot] = 1
        topic_lifts[:] = 0
