"""The op track: in this process, on a server, and through `tensorctl track`."""

import io

import numpy as np
import pytest
import tensord
import torch
from support import ROOT
from tensord import local
from tracking_support import NOTHING, STILL, crowd, frames_in, mot_rows, oracle


def assert_as_oracle(tracks, expected):
    assert tracks.ids.tolist() == expected[:, 4].tolist()
    assert tracks.detections.tolist() == expected[:, 7].tolist()
    assert tracks.scores.tolist() == expected[:, 5].tolist()
    assert tracks.classes.tolist() == expected[:, 6].tolist()
    np.testing.assert_allclose(tracks.boxes, expected[:, :4], atol=1e-3, rtol=0)


def ids_after(frames, **options):
    tracker = local.Tracker(**options)
    return [tracker.update(boxes, np.full(len(boxes), 0.9)).ids.tolist() for boxes in frames][-1]


@pytest.mark.parametrize("name", ["MOT17-09", "MOT20-01"])
def test_real_detections_give_the_tracks_of_ultralytics(server, tmp_path, name):
    rows = mot_rows(name)
    np.savetxt(tmp_path / "found.txt", rows, "%g", ",")
    printed = np.loadtxt(io.StringIO(server.ok("track", tmp_path / "found.txt")), delimiter=",")
    frames, tracker = list(frames_in(rows)), local.Tracker()
    for number, (frame, expected) in enumerate(zip(frames, oracle(frames), strict=True), 1):
        assert_as_oracle(tracker.update(*frame), expected)
        own = printed[printed[:, 0] == number]
        assert own[:, 1].tolist() == expected[:, 4].tolist()
        corners = np.hstack([own[:, 2:4], own[:, 2:4] + own[:, 4:6]])
        np.testing.assert_allclose(corners, expected[:, :4], atol=1e-3, rtol=0)
        np.testing.assert_allclose(own[:, 6], expected[:, 5], atol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_crowded_scenes_give_the_tracks_of_ultralytics(seed):
    high, low, birth, match = [(0.5, 0.1, 0.6, 0.8), (0.25, 0.1, 0.25, 0.8), (0.6, 0.2, 0.7, 0.95)][
        seed % 3
    ]
    lost, iou_only = [30, 0, 3, 8][seed % 4], seed % 5 == 0
    frames = list(crowd(seed, side=[400, 100][seed % 2]))
    tracker = local.Tracker(
        high_threshold=high,
        low_threshold=low,
        birth_threshold=birth,
        match_threshold=match,
        max_lost_frames=lost,
        iou_only=iou_only,
    )
    expected = oracle(frames, high, low, birth, match, lost, not iou_only)
    for frame, rows in zip(frames, expected, strict=True):
        assert_as_oracle(tracker.update(*frame), rows)


def test_many_objects_give_the_tracks_of_ultralytics():
    frames, tracker = list(crowd(1, objects=700, length=6, side=1500)), local.Tracker()
    for frame, expected in zip(frames, oracle(frames), strict=True):
        assert_as_oracle(tracker.update(*frame), expected)


def test_the_assignment_is_optimal_and_not_greedy():
    def at(*lefts):
        return np.array([[left, 0, left + 100, 100] for left in lefts], np.float32)

    tracker = local.Tracker()
    tracker.update(at(0, 45), [1, 1])
    # The best pair is the first track and the box at 20, which would leave the second without one.
    assert tracker.update(at(20, -25), [1, 1]).detections.tolist() == [1, 0]


def test_cost_follows_the_overlaps_and_not_the_pairs():
    corners = np.mgrid[:600, :500].reshape(2, -1).T.astype(np.float32) * 12
    boxes = np.vstack([np.hstack([corners, corners + 10]), [[-1e9, -1e9, 1e9, 1e9]]])
    scores, tracker = np.full(len(boxes), 0.9), local.Tracker()
    tracker.update(boxes, scores)
    # All the pairs would be 9e10.
    tracks = tracker.update(boxes[::-1] + 1, scores)
    assert np.array_equal(tracks.detections, np.arange(len(boxes))[::-1])


def test_a_pile_past_the_limit_is_refused_and_changes_nothing():
    tracker, pile = local.Tracker(), np.repeat(STILL, 3000, axis=0)
    tracker.update(pile, np.full(3000, 0.9))
    with pytest.raises(tensord.InvalidArgumentError, match=r"at most 8388608 pairs.*apply NMS"):
        tracker.update(pile, np.full(3000, 0.9))
    assert tracker.update(STILL, [0.9]).ids.tolist() == [1]


def test_empty_frames_age_the_tracks():
    assert ids_after([STILL] * 5 + [NOTHING] * 10 + [STILL]) == [1]
    assert ids_after([STILL] * 5 + [NOTHING] * 40 + [STILL] * 2) == [2]


@pytest.mark.parametrize("seed", range(3))
def test_lost_tracks_age_over_skipped_numbers_and_a_repeat_changes_nothing(seed):
    random = np.random.default_rng(seed)
    numbered, plain, number = local.Tracker(), local.Tracker(), 0
    for index, frame in enumerate(crowd(seed)):
        gap = random.choice([0, 0, 0, 2, 31, 32, 50]) if index else 0
        for _ in range(gap):
            plain.update(NOTHING, [])
        if gap:
            numbered.update(NOTHING, [])
        number += gap + 1
        expected = plain.update(*frame)
        for _ in range(2):
            tracks = numbered.update(*frame, frame=number)
            assert np.array_equal(numbered.state, plain.state)
            assert np.array_equal(tracks.boxes, expected.boxes)
    assert len(numbered.update(STILL, [0.9], frame=2**53 - 1)) == 0


def test_a_camera_that_drops_most_frames_still_starts_and_follows_tracks():
    def ids_at(numbers, scores):
        tracker = local.Tracker()
        tracker.update(NOTHING, [], frame=0)
        moved = (STILL + np.array([2 * number, 0, 2 * number, 0]) for number in numbers)
        steps = zip(moved, scores, numbers, strict=True)
        return [tracker.update(box, [score], frame=n).ids.tolist() for box, score, n in steps]

    # By frame 50 the box has left the place of the one before, so only its motion can find it.
    assert ids_at([5, 10, 15, 20, 25, 50], [0.9] * 5 + [0.3]) == [[]] + [[1]] * 5
    assert ids_at([5, 10, 15, 20, 25, 58, 60], [0.9] * 7)[-3:] == [[1], [], [2]]


def test_old_frames_and_changed_repeats_are_refused():
    tracker = local.Tracker()
    tracker.update(STILL, [0.9], frame=500)
    assert tracker.update(STILL + 0.01, [0.9], frame=500).ids.tolist() == [1]
    for boxes, frame, cause in [
        (STILL, 1, "above 500, which has been tracked, got 1"),
        (STILL + 20, 500, "again with other detections"),
        (NOTHING, 500, "again with other detections"),
    ]:
        with pytest.raises(tensord.Error, match=cause):
            tracker.update(boxes, np.full(len(boxes), 0.9), frame=frame)


@pytest.mark.parametrize("seed", range(3))
def test_by_class_equals_a_tracker_for_each_class(seed):
    together, apart = local.Tracker(by_class=True), [local.Tracker() for _ in range(3)]
    ids = {}
    for boxes, scores, classes in crowd(seed, side=100):
        tracks = together.update(boxes, scores, classes)
        for kind, tracker in enumerate(apart):
            own = tracker.update(boxes[classes == kind], scores[classes == kind])
            mixed = tracks[tracks.classes == kind]
            assert np.array_equal(own.boxes, mixed.boxes)
            for key, number in zip(own.ids, mixed.ids, strict=True):
                assert ids.setdefault((kind, key), number) == number


def test_bad_boxes_are_counted_and_flipped_ones_put_in_order():
    boxes = [[50, 90, 10, 10], [0, 0, np.inf, 5], [5, 5, 5, 9], [100, 0, 120, 9], [200, 0, 220, 9]]
    tracks = local.Tracker().update(boxes, [0.9, 0.9, 0.9, np.nan, 0.9])
    assert (tracks.detections.tolist(), tracks.invalid) == ([0, 4], 3)
    assert tracks.boxes[0].tolist() == STILL[0].tolist()
    with pytest.warns(tensord.MismatchWarning, match="scores are above 1"):
        local.Tracker().update(STILL, [90])


def test_the_callers_kind_of_tensor_and_format():
    tracker = local.Tracker(box_format="cxcywh")
    for _ in range(2):
        tracks = tracker.update(torch.tensor([[30.0, 50, 40, 80]]).double(), torch.tensor([0.9]))
    assert isinstance(tracks.ids, torch.Tensor)
    assert tracks.boxes.tolist() == [[30, 50, 40, 80]]
    assert tuple(tracker.state.shape) == (2, 25)


def test_a_server_keeps_a_state_of_only_the_tracks(server):
    tracker, state = local.Tracker(), np.empty(0)
    with tensord.Client(server.address) as client:
        for boxes, scores, classes in crowd(4, length=20):
            state, ids, *_ = client.put(boxes).track(scores, classes=classes, state=state)
            expected = tracker.update(boxes, scores, classes)
            assert ids.numpy()[0].tolist() == [*expected.ids] + [-1] * (len(boxes) - len(expected))
            assert np.array_equal(state.numpy(), tracker.state)


def test_one_program_tracks_batches_of_frames_in_several_steps(server):
    frames, tracker = list(crowd(5, length=40)), local.Tracker()
    counts = np.array([len(scores) for _, scores, _ in frames])
    boxes, scores = np.full((40, 40, 4), 7, np.float32), np.ones((40, 40), np.float32)
    for index, frame in enumerate(frames):
        boxes[index, : counts[index]], scores[index, : counts[index]] = frame[:2]
        last = tracker.update(*frame[:2])
    program = tensord.Program()
    first = program.input("early").track(scores[:25], counts=counts[:25])
    second = program.input("late").track(scores[25:], counts=counts[25:], state=first.state)
    program.fetch(state=second.state, ids=second.ids, frame=second.frame, elapsed=second.elapsed)
    with tensord.Client(server.address) as client:
        for run in (client.run, local.run):
            out = run(program, early=boxes[:25], late=boxes[25:])
            assert np.array_equal(out["state"], tracker.state)
            assert out["ids"][-1, : len(last)].tolist() == last.ids.tolist()
            assert (out["frame"], out["elapsed"]) == (26, 1)


def test_a_state_of_version_1_goes_on():
    state = np.loadtxt(ROOT / "tests" / "released" / "tracker-state-v1.csv", delimiter=",")
    moving = [[18, 10, 58, 90], [200, 200, 230, 260], [400, 0, 440, 40]]
    tracks = local.Tracker(state).update(moving, [0.9] * 3, frame=5)
    history = [
        ([[10 + 2 * i, 10, 50 + 2 * i, 90], *moving[1:2] * (i < 2), *moving[2:] * (i > 2)])
        for i in range(4)
    ]
    *_, expected = oracle(
        (boxes, [0.9] * len(boxes), [0] * len(boxes)) for boxes in [*history, moving]
    )
    assert_as_oracle(tracks, expected)
    assert tracks.ids.tolist() == [1, 2, 3]


def test_any_damage_to_a_state_is_refused_or_harmless():
    tracker, frames = local.Tracker(), list(crowd(6, objects=6, length=12))
    for frame in frames[:-1]:
        tracker.update(*frame)
    refused = 0
    for place in np.ndindex(3, 25):
        for value in (np.nan, -1, 0.5, 1e300, 2**31, 0):
            state = tracker.state.copy()
            state[place] = value
            try:
                tracks = local.Tracker(state).update(*frames[-1])
            except tensord.InvalidArgumentError as error:
                assert "state" in str(error)
                refused += 1
            else:
                assert len(set(tracks.detections)) == len(tracks)
    assert refused > 100


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"state": np.zeros((2, 25))}, "state: expected a tracker's state, got another tensor"),
        ({"state": np.zeros((2, 25), "f4")}, r"state: expected what track returned.*got f32"),
        ({"classes": [0.5]}, "classes: expected whole numbers"),
        ({"classes": [0, 1]}, r"classes: expected the shape \[1\]"),
        ({"counts": [2]}, "counts: expected 0 to 1, got 2"),
        ({"by_class": True}, "by_class: expected classes"),
        ({"frame": -1}, "frame: expected 0 to"),
        ({"high_threshold": 50}, "high_threshold: expected a number from 0 to 1"),
        ({"max_lost_frames": -1}, "max_lost_frames: expected 0 to"),
        ({"box_format": "cxcywha"}, "box_format: expected an upright one"),
    ],
)
def test_wrong_arguments(arguments, cause):
    with pytest.raises(tensord.InvalidArgumentError, match=cause):
        local.track(STILL, [0.9], **arguments)


CLEAN = """\
1,-1,10,10,40,80,0.9,-1,-1,-1
2,-1,12.5,10,40,80,0.9,-1,-1,-1
9,-1,20,10,40,80,0.8,-1,-1,-1
"""


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n") + "\r\n",
        CLEAN.replace(",", " "),
        CLEAN.replace(",", ", ").replace("\n2,", "\n2.0,"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",-1,-1,-1", ""),
        "".join(reversed(CLEAN.splitlines(True))),
        "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n" + CLEAN,
        "score,x,y,w,h,frame\n0.9,10,10,40,80,1\n0.9,12.5,10,40,80,2\n0.8,20,10,40,80,9\n",
    ],
)
def test_a_mot_file_as_people_save_it(cpu_server, tmp_path, text):
    (tmp_path / "clean.txt").write_text(CLEAN)
    (tmp_path / "saved.txt").write_bytes(text.encode())
    expected = cpu_server.ok("track", tmp_path / "clean.txt")
    assert expected.startswith("1,1,10,10,40,80,0.9,-1,-1,-1\n2,1,")
    assert cpu_server.ok("track", tmp_path / "saved.txt", "-o", tmp_path / "out.txt") == ""
    assert (tmp_path / "out.txt").read_text() == expected


def test_missing_frames_in_a_mot_file_are_empty(cpu_server, tmp_path):
    def tracked(numbers, *flags):
        rows = (f"{n},-1,10,10,40,80,0.9,{index // 2}\n" for index, n in enumerate(numbers))
        (tmp_path / "rows.txt").write_text("".join(rows))
        printed = cpu_server.ok("track", tmp_path / "rows.txt", *flags)
        return [tuple(map(int, row.split(",")[:2])) for row in printed.splitlines()]

    assert tracked([]) == []
    assert tracked([0, 1]) == [(0, 1), (1, 1)]
    assert tracked([3, 4]) == [(4, 1)]
    assert tracked([3, 900, 901], "--max-lost-frames=5000") == [(901, 2)]
    assert tracked([1, 2, 13]) == [(1, 1), (2, 1), (13, 1)]
    assert tracked([1, 2, 43, 44, 10**12, 10**12 + 1])[2:] == [(44, 2), (10**12 + 1, 3)]
    assert tracked([1, 2, 400], "--max-lost-frames=500")[2:] == [(400, 1)]
    assert tracked([1, 2, 3, 4], "--by-class")[2:] == [(4, 2)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,-1,10,10,40,80\n", "frame, id, x, y, w, h, score, got only 6"),
        (CLEAN + "2.5,-1,1,1,4,8,0.9,-1,-1,-1\n", "line 4: expected a frame number"),
        (CLEAN + "3,-1,1,1,-4,8,0.9,-1,-1,-1\n", "line 4: expected a width and a height"),
        (CLEAN + "3,-1,1,x,4,8,0.9,-1,-1,-1\n", "line 4, column 4: expected a number"),
        (CLEAN + "3,-1,1,1", "line 4: expected 10 values"),
        ("frame,x1,y1,x2,y2,score\n1,1,1,5,5,0.9\n", "headings that say xyxy"),
    ],
)
def test_a_bad_mot_file(cpu_server, tmp_path, text, cause):
    (tmp_path / "bad.txt").write_text(text)
    assert cause in cpu_server.error("track", tmp_path / "bad.txt")
