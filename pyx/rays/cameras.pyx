from cpp cimport rays


cdef rays.Lenses lenses_of(Frame frame, distortion, tuple lens, tuple leading) except *:
    """`leading` is the shape that holds a lens for each point or camera."""
    cdef rays.Lenses lenses
    lenses.is_fisheye, lenses.iterations, lenses.tolerance = lens
    is_shared = distortion is None or len(distortion.shape) < 2
    shape = ("coefficients",) if is_shared else (*leading, "coefficients")
    lenses.coefficients = reals_in(frame, distortion, "distortion", shape)
    count = 0 if distortion is None else distortion.shape[-1]
    most = 4 if lenses.is_fisheye else 8
    if count > most:
        raise ArgumentError(f"distortion has {count} coefficients; expected at most {most}")
    lenses.count, lenses.stride = count, 0 if is_shared else count
    return lenses


def undistort(Frame frame, tuple lens):
    points, distortion = frame.inputs
    cdef rays.Undistort op
    op.points = <rays.Point2*>reals_in(frame, points, "points", ("...", 2))
    op.n_points = product_of(points.shape[:-1])
    op.lenses = lenses_of(frame, distortion, lens, points.shape[:-1])
    op.undistorted = <rays.Point2*>result_at(frame, 0)
    with nogil:
        frame.call.get().launch(op)


def camera_rays(Frame frame, tuple lens):
    pixels, intrinsics, poses, cameras, distortion = frame.inputs
    cdef rays.CameraRays op
    op.pixels = <rays.Point2*>reals_in(frame, pixels, "pixels", ("rays", 2))
    op.n_rays, op.n_cameras = pixels.shape[0], poses.shape[0]
    op.pose_rows = 4 if poses.shape[1] == 4 else 3
    op.poses = reals_in(frame, poses, "poses", ("cameras", op.pose_rows, 4))
    op.intrinsics = reals_in(frame, intrinsics, "intrinsics", (op.n_cameras, 4))
    if cameras is None and op.n_cameras != 1:
        raise ArgumentError(f"there are {op.n_cameras} poses; expected one, or `cameras` to choose")
    op.cameras = indices_in(frame, cameras, "cameras", (op.n_rays,))
    require_indices(frame, op.cameras, "cameras", op.n_rays, op.n_cameras - 1, False)
    op.lenses = lenses_of(frame, distortion, lens, (op.n_cameras,))
    op.origins, op.directions = <float*>result_at(frame, 0), <float*>result_at(frame, 1)
    with nogil:
        frame.call.get().launch(op)
